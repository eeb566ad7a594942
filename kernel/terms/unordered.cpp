#include "terms/unordered.hpp"

#include <algorithm>
#include <optional>

#include "terms/parser.hpp"

namespace cfg {

namespace {

constexpr uint64_t impossible = MemberTable::impossible;

// With a spare, another key is on offer after any key, unless there are no more. So the parser is
// right about the next separator, and few tokens have to be read with their captures resolved.
constexpr uint32_t with_one_spare = 2;

constexpr int max_reduced_depth = 16;

bool is_quote(const Term* term) {
  return term->kind == Kind::bytes && term->first == ByteSet::range('"', '"');
}

// Returns the first of the shortest sentences, in the order that `CompletionCounter` follows.
std::string shortest_sentence(Parser& parser, Term* term) {
  std::string text;
  for (int i = 0; i < 256 && !term->nullable();) {
    uint8_t byte = static_cast<uint8_t>(' ' + i++);
    if (Term* next = parser.step(term, byte); next->shortest < term->shortest)
      text.push_back(static_cast<char>(byte)), term = next, i = 0;
  }
  return text;
}

}  // namespace

Term* Unordered::container(Layout layout) {
  if (layout.opening == terms_.nothing() || layout.closing == terms_.nothing())
    return terms_.nothing();
  for (uint32_t i = 0; i < layout.slots.size(); ++i) layout.slots[i].source = i;
  layout.container = ++containers_;
  Term* table = table_of(std::move(layout));
  Progress progress = table->table()->start();
  // A spare that no condition needs is added later, since its key may be a rule that is still being
  // built.
  table = with_spares(table, progress, 1);
  return state(table, progress, /*is_start=*/true);
}

// Equal layouts of one container share a table. A member can match several options, and the states
// after it could otherwise never merge, so that their number would multiply with each key.
Term* Unordered::table_of(Layout layout) {
  SlotKeys keys;
  for (const Slot& slot : layout.slots)
    if (slot.key) keys.emplace_back(slot.source, slot.key);
  store_.meter.spend(keys.size());
  const size_t entry_size = 96 + keys.size() * sizeof(SlotKeys::value_type);
  Term*& known = tables_[{layout.container, std::move(keys)}];
  if (known) return known;

  List<Term*> parts;
  layout.for_each_term([&](Term* part) { parts.push_back(part); });
  auto table = std::make_shared<MemberTable>(std::move(layout), store_.meter);
  store_.charge(table->memory() + entry_size);
  return known = terms_.table(std::move(table), std::move(parts));
}

// A state starts with the opening, or else with the separator or the closing after a member.
Term* Unordered::state(Term* table, const Progress& progress, bool is_start) {
  const MemberTable& members = *table->table();
  const Layout& layout = members.layout();
  uint64_t length = members.shortest(progress);
  if (length == impossible) return terms_.nothing();
  Progress after;
  auto can_come = [&](auto& entry) { return members.write(progress, entry, after) < impossible; };
  if (length == 0 && std::ranges::none_of(members.entries(), can_come))
    return is_start ? terms_.concat(layout.opening, layout.closing) : layout.closing;

  Term draft;
  draft.kind = Kind::unordered;
  draft.right = table;
  draft.bits = progress.bits;
  draft.min = progress.count;
  draft.max = is_start;
  auto may_start_with = [&](const Term* mark) {
    draft.first |= mark->first;
    draft.starts_with_token |= mark->starts_with_token;
  };
  may_start_with(is_start ? layout.opening : layout.separator);
  if (!is_start && length == 0) may_start_with(layout.closing);
  if (is_start) length += layout.opening->shortest - (length ? members.separator_length() : 0);
  draft.shortest = capped(length + layout.closing->shortest);
  draft.in_container = !is_start;
  return terms_.parametric(draft);
}

const Unordered::Expansion& Unordered::expand(Term* state) {
  if (auto known = known_expansions_.find(state); known != known_expansions_.end())
    return *known->second;
  const MemberTable& table = *state->right->table();
  Expansion expansion{table.progress(state->bits, state->min), {}};
  if (state->max) {
    Term* stocked = with_spares(state->right, expansion.progress, with_one_spare);
    Term* begun = this->state(stocked, expansion.progress, false);
    expansion.members = expand(state->depth ? in_one_order(begun) : begun).members;
  } else {
    const std::vector<Slot>& slots = table.layout().slots;
    // In a reduced state, the required slots after the first free one must wait.
    uint32_t first = state->depth ? 0 : unbounded;
    while (first < slots.size() &&
           !(slots[first].required && table.is_free(expansion.progress, first)))
      ++first;
    Progress after;
    expansion.lengths.reserve(table.entries().size());
    for (const auto& entry : table.entries()) {
      const bool waits = entry.slot > first && slots[entry.slot].required;
      uint64_t rest = waits ? impossible : table.write(expansion.progress, entry, after);
      expansion.lengths.push_back(rest < impossible ? entry.length + rest : impossible);
    }
    uint32_t end = static_cast<uint32_t>(expansion.lengths.size());
    expansion.members = members(state, expansion, 0, end, 0);
  }
  store_.charge(160 + expansion.lengths.size() * sizeof(uint64_t));
  return *(known_expansions_[state] = &expansions_.emplace_back(std::move(expansion)));
}

// Returns the members of the entries in [begin, end), each with all that follows it. Their literals
// share the first `depth` bytes, which are left out.
Term* Unordered::members(Term* state, const Expansion& expansion, uint32_t begin, uint32_t end,
                         uint32_t depth) {
  const MemberTable& table = *state->right->table();
  auto literal = [&](uint32_t i) -> std::string_view { return table.entries()[i].option->literal; };
  store_.meter.spend(4 + (end - begin) / 4);
  while (begin < end && expansion.lengths[begin] == impossible) ++begin;
  while (begin < end && expansion.lengths[end - 1] == impossible) --end;
  if (begin == end) return terms_.nothing();

  const std::string_view low = literal(begin);
  const size_t shared = std::ranges::mismatch(low, literal(end - 1)).in1 - low.begin();
  List<Term*> options;
  for (; begin < end && literal(begin).size() == shared; ++begin)
    if (expansion.lengths[begin] < impossible)
      options.push_back(after_literal(state->right, expansion.progress, begin));
  if (begin < end) {
    Term draft;
    draft.kind = Kind::member_range;
    draft.right = state;
    draft.min = begin;
    draft.max = end;
    draft.depth = static_cast<uint32_t>(shared);
    uint64_t least = impossible;
    for (uint32_t i = begin; i < end; ++i) {
      if (expansion.lengths[i] == impossible) continue;
      draft.first.add(static_cast<uint8_t>(literal(i)[shared]));
      least = std::min(least, expansion.lengths[i]);
    }
    draft.shortest =
        capped(least - table.separator_length() - shared + table.layout().closing->shortest);
    options.push_back(terms_.parametric(draft));
  }
  return terms_.concat(terms_.literal(low.substr(depth, shared - depth)), terms_.choice(options));
}

Term* Unordered::after_literal(Term* table, const Progress& before, uint32_t number) {
  const MemberTable& members = *table->table();
  const MemberTable::Entry& entry = members.entries()[number];
  Progress after;
  members.write(before, entry, after);
  Term* rest = terms_.concat(entry.option->rest, state(table, after, false));
  Term* key = members.layout().slots[entry.slot].key;
  if (!key) return rest;
  if (!members.layout().distinct) return terms_.concat(key, rest);

  Term draft;
  draft.kind = Kind::capture;
  draft.left = rest;
  draft.right = table;
  draft.bits = std::move(after.bits);
  draft.min = after.count;
  draft.max = number;
  return terms_.concat(key, terms_.parametric(draft));
}

List<Term*> Unordered::unfold(Term* term, const ByteSet& bytes) {
  List<Term*> options;
  if (term->kind == Kind::member_range) {
    const Expansion& expansion = expand(term->right);
    const auto entries = term->right->right->table()->entries().first(term->max);
    auto byte_of = [&](auto& entry) -> uint8_t { return entry.option->literal[term->depth]; };
    (term->first & bytes).for_each([&](uint8_t byte) {
      auto group = std::ranges::equal_range(entries.subspan(term->min), byte, {}, byte_of);
      uint32_t begin = static_cast<uint32_t>(group.begin() - entries.begin());
      uint32_t end = static_cast<uint32_t>(group.end() - entries.begin());
      options.push_back(members(term->right, expansion, begin, end, term->depth));
    });
    return options;
  }

  const MemberTable& table = *term->right->table();
  const Layout& layout = table.layout();
  if (term->max) {
    bool may_be_empty = table.shortest(table.progress(term->bits, 0)) == 0;
    Term* closing = may_be_empty ? layout.closing : terms_.nothing();
    return {terms_.concat(layout.opening, terms_.choice(expand(term).members, closing))};
  }
  if (bytes.intersects(layout.separator->first) || layout.separator->starts_with_token)
    options.push_back(terms_.concat(layout.separator, expand(term).members));
  if (term->shortest == layout.closing->shortest) options.push_back(layout.closing);
  return options;
}

Term* Unordered::reopen(Term* capture, const Spellings& key) {
  if (auto known = reopened_.find({capture, key.all}); known != reopened_.end())
    return known->second;
  Term* table = capture->right;
  const MemberTable& before = *table->table();
  const MemberTable::Entry& entry = before.entries()[capture->max];
  Progress progress = before.progress(capture->bits, capture->min);
  if (before.layout().slots[entry.slot].is_open) {
    Layout layout = before.layout();
    layout.slots[entry.slot].key = without(layout.slots[entry.slot].key, key);
    table = table_of(std::move(layout));
    before.free(progress, entry.slot);
  }
  table = with_spares(table, progress, with_one_spare);
  store_.charge(64);
  Term* rest = terms_.concat(entry.option->rest, state(table, progress, false));
  return reopened_[{capture, key.all}] = rest;
}

// Returns a table in which each open slot offers the keys that it needs to, and at least `least`.
Term* Unordered::with_spares(Term* table, Progress& progress, uint32_t least) {
  const MemberTable& before = *table->table();
  const std::vector<Slot>& slots = before.layout().slots;
  if (before.layout().holds_itself) return table;
  std::optional<Layout> layout;
  for (uint32_t open = 0; open < slots.size() && before.layout().distinct; ++open) {
    if (!slots[open].is_open || !before.is_free(progress, open)) continue;
    uint32_t offered = 0;
    for (uint32_t i = open; i < slots.size(); ++i)
      offered += slots[i].source == open && before.is_free(progress, i);
    const uint32_t needed = std::max(least, before.keys_needed(progress, open));
    for (Term* keys = slots[open].key; offered < needed && keys != terms_.nothing(); ++offered) {
      if (!layout) layout = before.layout();
      store_.charge(256);
      const Spellings key = spellings(before.layout(), shortest_sentence(parser_, keys));
      before.free(progress, static_cast<uint32_t>(layout->slots.size()));
      Slot& spare = layout->slots.emplace_back(slots[open]);
      spare.is_open = false;
      spare.key = parser_.boolean_ops().make(Kind::intersection, keys, key.all);
      layout->slots[open].key = keys = without(keys, key);
    }
  }
  return layout ? table_of(std::move(*layout)) : table;
}

Spellings Unordered::spellings(const Layout& layout, const std::string& key) {
  if (!layout.delimiters.empty()) return {terms_.literal(key), nullptr};
  return parser_.json_values(layout.is_python).spellings(key);
}

// A string is subtracted between its quotes, where a difference has a baseline mask.
Term* Unordered::without(Term* keys, const Spellings& key) {
  bool is_quoted = key.contents && keys->kind == Kind::concat && is_quote(keys->left) &&
                   keys->right->kind == Kind::concat && is_quote(keys->right->right);
  if (!is_quoted) return subtract(keys, key.all);
  Term* contents = subtract(keys->right->left, key.contents);
  return terms_.concat(keys->left, terms_.concat(contents, keys->left));
}

Term* Unordered::subtract(Term* keys, Term* key) {
  if (keys->kind == Kind::difference)
    key = parser_.json_values().unite(keys->right, key), keys = keys->left;
  return parser_.boolean_ops().make(Kind::difference, keys, key);
}

// Leaving a part as it is only makes the search larger.
Term* Unordered::reduce_orders(Term* term, int depth) {
  if (!term->recursive || depth > max_reduced_depth) return term;
  store_.meter.spend(4);
  auto reduce = [&](Term* part) { return reduce_orders(part, depth + 1); };
  if (term->kind == Kind::unordered)
    return term->right->table()->layout().is_compared ? in_one_order(term) : term;
  if (term->kind == Kind::concat)
    return terms_.concat(reduce(term->left),
                         term->left->nullable() ? reduce(term->right) : term->right);
  if (term->is_boolean_op())
    return parser_.boolean_ops().make(term->kind, reduce(term->left), term->right);
  if (term->kind != Kind::choice) return term;
  List<Term*> options;
  for (Term* option : term->options) options.push_back(reduce(option));
  return terms_.choice(options);
}

Term* Unordered::in_one_order(const Term* state) {
  Term draft;
  draft.kind = Kind::unordered;
  draft.right = state->right;
  draft.bits = state->bits;
  draft.min = state->min;
  draft.max = state->max;
  draft.depth = 1;
  draft.first = state->first;
  draft.starts_with_token = state->starts_with_token;
  draft.shortest = state->shortest;
  draft.in_container = state->in_container;
  return terms_.parametric(draft);
}

void Unordered::drop() {
  known_expansions_ = {};
  reopened_ = {};
  tables_.clear();
  expansions_.clear();
}

}  // namespace cfg
