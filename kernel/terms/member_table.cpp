#include "terms/member_table.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <tuple>

namespace cfg {

namespace {

bool test(const List<uint32_t>& bits, uint32_t bit) { return bits[bit / 32] >> bit % 32 & 1; }
void clear(List<uint32_t>& bits, uint32_t bit) { bits[bit / 32] &= ~(1u << bit % 32); }

void set(List<uint32_t>& bits, uint32_t bit) {
  if (bit / 32 >= bits.size()) bits.resize(bit / 32 + 1);
  bits[bit / 32] |= 1u << bit % 32;
}

// Returns the lowest bit that is set, or `end` if none below it is.
uint32_t lowest(const List<uint32_t>& bits, uint32_t end) {
  for (uint32_t word = 0; word * 32 < end; ++word)
    if (bits[word]) return std::min<uint32_t>(end, word * 32 + std::countr_zero(bits[word]));
  return end;
}

bool has_sentences(const Term* term) { return !term || term->kind != Kind::nothing; }

}  // namespace

MemberTable::MemberTable(Layout layout, WorkMeter& meter)
    : layout_(std::move(layout)),
      meter_(meter),
      separator_length_(has_sentences(layout_.separator) ? layout_.separator->shortest : 1),
      lengths_(layout_.slots.size(), impossible),
      last_slots_(layout_.clauses) {
  if (!has_sentences(layout_.separator)) layout_.max = std::min(layout_.max, 1u);
  const auto& slots = layout_.slots;
  for (uint32_t i = 0; i < slots.size(); ++i) {
    for (const Option& option : slots[i].options) {
      if (!has_sentences(slots[i].key) || !has_sentences(option.rest)) continue;
      uint64_t key = slots[i].key ? slots[i].key->shortest : 0;
      uint64_t length = separator_length_ + key + option.literal.size() + option.rest->shortest;
      entries_.push_back({&option, i, length});
      lengths_[i] = std::min(lengths_[i], length);
    }
    if (!slots[i].required && lengths_[i] < impossible) by_length_.push_back(i);
  }
  std::ranges::stable_sort(entries_, {},
                           [](auto& entry) -> auto& { return entry.option->literal; });
  std::ranges::stable_sort(by_length_, {}, [&](uint32_t slot) { return lengths_[slot]; });
  if (!layout_.clauses) return;

  for (uint32_t i = 0; i < slots.size(); ++i)
    deciders_.push_back({i, slots[i].absence_satisfies, {}});
  for (const Entry& entry : entries_) {
    Decider& decider = deciders_[entry.slot];
    decider.entries.push_back(&entry);
    for (uint32_t clause : entry.option->satisfies) decider.clauses.push_back(clause);
  }
  std::erase_if(deciders_, [](const Decider& decider) { return decider.clauses.empty(); });
  for (Decider& decider : deciders_) {
    std::ranges::sort(decider.clauses);
    decider.clauses.erase(std::ranges::unique(decider.clauses).begin(), decider.clauses.end());
    for (uint32_t clause : decider.clauses) last_slots_[clause] = decider.slot + 1;
  }
}

Progress MemberTable::start() const {
  List<uint32_t> bits;
  for (uint32_t bit = 0; bit < layout_.clauses + layout_.slots.size(); ++bit) set(bits, bit);
  return progress(std::move(bits), 0);
}

Progress MemberTable::progress(List<uint32_t> bits, uint32_t count) const {
  Progress result{std::move(bits), count};
  for (uint32_t slot = 0; slot < layout_.slots.size(); ++slot) {
    if (!layout_.slots[slot].required || !is_free(result, slot)) continue;
    ++result.required;
    result.required_length = std::min(result.required_length + lengths_[slot], impossible);
  }
  return result;
}

bool MemberTable::is_free(const Progress& progress, uint32_t slot) const {
  return test(progress.bits, layout_.clauses + slot);
}

void MemberTable::free(Progress& progress, uint32_t slot) const {
  set(progress.bits, layout_.clauses + slot);
}

void MemberTable::leave_empty(Progress& progress, uint32_t slot) const {
  clear(progress.bits, layout_.clauses + slot);
  for (uint32_t clause : layout_.slots[slot].absence_satisfies) clear(progress.bits, clause);
}

void MemberTable::fill(Progress& progress, const Entry& entry) const {
  if (!repeats(entry.slot)) clear(progress.bits, layout_.clauses + entry.slot);
  for (uint32_t clause : entry.option->satisfies) clear(progress.bits, clause);
  if (progress.count < layout_.min || layout_.max != unbounded) ++progress.count;
  if (layout_.slots[entry.slot].required) {
    --progress.required;
    progress.required_length -= lengths_[entry.slot];
  }
}

uint64_t MemberTable::write(const Progress& before, const Entry& entry, Progress& after) const {
  if (!is_free(before, entry.slot)) return impossible;
  const Slot& filled = layout_.slots[entry.slot];
  after = before;
  for (uint32_t i = filled.order ? entry.slot : 0; i-- > 0;) {
    const Slot& slot = layout_.slots[i];
    meter_.spend(1);
    if (!slot.order || slot.order == filled.order || !is_free(after, i)) continue;
    if (slot.required) return impossible;
    leave_empty(after, i);
  }
  fill(after, entry);
  if (!entry.option->satisfies.empty()) clear(after.bits, layout_.clauses + entry.slot);
  return shortest(after);
}

uint32_t MemberTable::shortfall(const Progress& progress) const {
  return layout_.min - std::min(layout_.min, progress.count + progress.required);
}

uint32_t MemberTable::keys_needed(const Progress& progress, uint32_t slot) const {
  uint32_t keys = 1;  // the next key may satisfy no clause, and then each may take one more
  if (auto found = std::ranges::find(deciders_, slot, &Decider::slot); found != deciders_.end())
    for (uint32_t clause : found->clauses) keys += test(progress.bits, clause);
  return std::max(keys, shortfall(progress));
}

// Order makes no difference here, since any set of free slots can be filled in their order.
uint64_t MemberTable::shortest(const Progress& progress) const {
  meter_.spend(1 + progress.bits.size() / 8);
  bool is_satisfied = lowest(progress.bits, layout_.clauses) == layout_.clauses;
  return is_satisfied ? shortest_without_clauses(progress) : search(progress);
}

// The required slots are filled, and then the shortest optional ones until there are enough.
uint64_t MemberTable::shortest_without_clauses(const Progress& progress) const {
  if (std::max(progress.count + progress.required, layout_.min) > layout_.max) return impossible;
  uint64_t length = progress.required_length;
  uint32_t missing = shortfall(progress);
  for (auto slot = by_length_.begin(); missing && slot != by_length_.end(); ++slot) {
    meter_.spend(1);
    if (!is_free(progress, *slot)) continue;
    const uint64_t members = repeats(*slot) ? missing : 1;
    length += std::min(members * capped(lengths_[*slot]), impossible);
    missing -= static_cast<uint32_t>(members);
  }
  return missing ? impossible : std::min(length, impossible);
}

// Satisfying the clauses is a weighted set cover. This is an A* search that decides one slot after
// another, with the length that ignores the clauses as its heuristic. The shortest members usually
// satisfy them, and the search then goes straight to its goal.
uint64_t MemberTable::search(const Progress& start) const {
  struct Node {
    uint64_t estimate, spent;
    uint32_t position;  // in `deciders_`
    Progress progress;
  };
  auto is_worse = [](const Node& a, const Node& b) {
    return std::tie(a.estimate, b.position) > std::tie(b.estimate, a.position);
  };
  std::vector<Node> heap;
  auto push = [&](uint64_t spent, uint32_t position, Progress progress) {
    meter_.spend(32 + progress.bits.size());
    uint64_t rest = shortest_without_clauses(progress);
    if (rest == impossible) return;
    heap.push_back({spent + rest, spent, position, std::move(progress)});
    std::ranges::push_heap(heap, is_worse);
  };

  std::set<std::tuple<uint32_t, uint32_t, uint32_t, List<uint32_t>>> expanded;
  for (push(0, 0, start); !heap.empty();) {
    std::ranges::pop_heap(heap, is_worse);
    Node node = std::move(heap.back());
    heap.pop_back();
    const Progress& progress = node.progress;
    if (lowest(progress.bits, layout_.clauses) == layout_.clauses) return node.estimate;

    auto is_unsatisfied = [&](uint32_t clause) { return test(progress.bits, clause); };
    auto decider = std::find_if(deciders_.begin() + node.position, deciders_.end(), [&](auto& d) {
      return is_free(progress, d.slot) && std::ranges::any_of(d.clauses, is_unsatisfied);
    });
    meter_.spend(layout_.clauses + (decider - deciders_.begin()) - node.position);
    bool is_dead = decider == deciders_.end();
    for (uint32_t clause = 0; !is_dead && clause < layout_.clauses; ++clause)
      is_dead = is_unsatisfied(clause) && last_slots_[clause] <= decider->slot;
    if (is_dead) continue;

    // The choices for earlier slots matter only while the count is too low.
    List<uint32_t> relevant = progress.bits;
    if (!shortfall(progress))
      for (uint32_t slot = 0; slot < decider->slot; ++slot) clear(relevant, layout_.clauses + slot);
    const uint32_t next = static_cast<uint32_t>(decider - deciders_.begin()) + 1;
    uint32_t members = layout_.max == unbounded ? 0 : progress.count + progress.required;
    if (!expanded.emplace(next, members, shortfall(progress), std::move(relevant)).second) continue;

    if (!layout_.slots[decider->slot].required) {
      Progress without = progress;
      leave_empty(without, decider->slot);
      push(node.spent, next, std::move(without));
    }
    for (const Entry* entry : decider->entries) {
      Progress with = progress;
      fill(with, *entry);
      push(node.spent + entry->length, next, std::move(with));
    }
  }
  return impossible;
}

}  // namespace cfg
