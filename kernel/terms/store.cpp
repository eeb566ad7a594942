#include "terms/store.hpp"

#include <algorithm>

#include "terms/lazy_automaton.hpp"
#include "terms/member_table.hpp"

namespace cfg {

namespace {

constexpr size_t term_size = sizeof(Term) + 48;  // includes its entry in the hash table

size_t size_of_lists(const Term& term) {
  return term.options.capacity() * sizeof(Term*) + term.bits.capacity() * sizeof(uint32_t);
}

uint32_t content_hash(const Term& term) {
  uint64_t hash = mix(static_cast<uint64_t>(term.kind), uint64_t{term.min} << 32 | term.max);
  hash = mix(mix(hash, term.left), term.right);
  for (Term* option : term.options) hash = mix(hash, option);
  if (term.object) hash = mix(hash, term.object.get());
  if (term.depth) hash = mix(hash, term.depth);
  for (uint32_t word : term.bits) hash = mix(hash, word);
  if (term.kind == Kind::bytes)
    for (uint64_t word : term.first.words()) hash = mix(hash, word);
  return static_cast<uint32_t>(hash);
}

// Returns the serial number under which a term is filed, which is usually the highest among its
// parts. Countless states can have the same parts, though, so those are spread by their hashes.
uint32_t filed_under(const Term& term) {
  if (term.kind == Kind::automaton || term.is_counter() || term.kind == Kind::unordered)
    return (term.hash >> 25) * Generations<InternTable<Term>>::size;
  uint32_t serial =
      std::max(term.left ? term.left->serial : 0, term.right ? term.right->serial : 0);
  for (const Term* option : term.options) serial = std::max(serial, option->serial);
  return serial;
}

}  // namespace

Cache::Cache(Store& store) : store_(store) { store_.caches_.insert(this); }

Cache::~Cache() { store_.caches_.erase(this); }

std::pair<Term*, bool> Store::intern(Term& draft) {
  draft.hash = content_hash(draft);
  InternTable<Term>& table = tables_.of(filed_under(draft));
  if (auto found = table.find(&draft); found != table.end()) return {found->first, false};
  Term* term = allocate(std::move(draft));
  table.try_emplace(term);
  return {term, true};
}

Term* Store::allocate(Term&& content) {
  charge(term_size + size_of_lists(content));
  content.serial = term_count_++;
  if (!free_.empty()) {
    Term* term = free_.back();
    free_.pop_back();
    return &(*term = std::move(content));
  }
  // A block is filled term by term, so that no step pays for touching all of its pages.
  if (blocks_.empty() || blocks_.back().size() == block_size)
    blocks_.emplace_back().reserve(block_size);
  return &blocks_.back().emplace_back(std::move(content));
}

void Store::check_live_bytes() {
  has_collected_ = false;
  if (live_ > meter.limits.live_bytes)
    throw LimitExceeded("live_bytes", "the grammars and matchers in use hold too much memory");
}

void Store::collect(size_t allowance) {
  term_count_ = 0;
  live_ = mark_all([](const Term& term) { return term.pins > 0; });
  has_collected_ = true;
  charged_ = 0;
  allowance_ = allowance;
  for (bool only_proven : {true, false})
    for (Cache* cache : caches_) cache->offer(only_proven);
  for (Cache* cache : caches_) cache->drop();
  sweep(/*keeps_transitions=*/false);
}

void Store::undo_step() {
  term_count_ = 0;
  mark_all([](const Term& term) { return term.pins > 0; });
  // A free term is a `nothing`, and the real one is pinned.
  charged_ = mark_all(
      [&](const Term& term) { return term.serial < step_begin_ && term.kind != Kind::nothing; });
  for (Cache* cache : caches_) cache->drop();
  sweep(/*keeps_transitions=*/true);
}

void Store::keep(Term* term, size_t bytes) {
  const size_t terms = mark(term);
  charged_ += terms;
  allowance_ -= std::min(allowance_, terms + bytes);
}

// Marks and numbers a term and its subterms. Returns the bytes of those that were not marked yet.
size_t Store::mark(Term* root) {
  size_t bytes = 0;
  auto visit = [&](Term* term) {
    if (term && !std::exchange(term->marked, true)) unvisited_.push_back(term);
  };
  for (visit(root); !unvisited_.empty();) {
    Term* term = unvisited_.back();
    unvisited_.pop_back();
    term->serial = term_count_++;
    bytes += term_size + size_of_lists(*term) + (term->table() ? term->table()->memory() : 0);
    if (term->automaton() && marked_automata_.try_emplace(term->automaton()).second)
      bytes += term->automaton()->memory();
    visit(term->left);
    visit(term->right);
    for (Term* option : term->options) visit(option);
  }
  return bytes;
}

template <class IsRoot>
size_t Store::mark_all(IsRoot is_root) {
  size_t bytes = 0;
  for (auto& block : blocks_)
    for (Term& term : block)
      if (is_root(term)) bytes += mark(&term);
  return bytes;
}

// Copies the transitions that lead to marked terms into the new arena.
void Store::keep_transitions(Term& term) {
  const Transitions old = std::exchange(term.transitions, {});
  term.first.for_each([&](uint8_t byte) {
    if (Term* next = old.find(byte); next && next->marked)
      charged_ +=
          term.transitions.add(byte, ByteSet::range(byte, byte), next, term.first, transitions_);
  });
}

void Store::sweep(bool keeps_transitions) {
  marked_automata_ = {};
  const TransitionArena old_transitions = std::exchange(transitions_, {});
  if (keeps_transitions)
    for (auto& block : blocks_)
      for (Term& term : block)
        if (term.marked) keep_transitions(term);

  std::erase_if(blocks_,
                [](const auto& block) { return std::ranges::none_of(block, &Term::marked); });
  tables_ = {};
  free_.clear();
  step_begin_ = term_count_;
  for (auto& block : blocks_) {
    for (Term& term : block) {
      if (std::exchange(term.marked, false)) {
        if (!keeps_transitions) term.transitions = {};
        if (term.kind != Kind::call) tables_.of(filed_under(term)).try_emplace(&term);
      } else {
        term = Term();
        free_.push_back(&term);
      }
    }
  }
}

}  // namespace cfg
