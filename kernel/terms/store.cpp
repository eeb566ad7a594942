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

uint64_t content_hash(const Term& term) {
  uint64_t hash = mix(static_cast<uint64_t>(term.kind), uint64_t{term.min} << 32 | term.max);
  hash = mix(mix(hash, term.left), term.right);
  for (Term* option : term.options) hash = mix(hash, option);
  if (term.automaton) hash = mix(hash, term.automaton.get());
  if (term.table) hash = mix(hash, term.table.get());
  if (term.rules) hash = mix(hash, term.rules.get());
  if (term.depth) hash = mix(hash, term.depth);
  for (uint32_t word : term.bits) hash = mix(hash, word);
  if (term.kind == Kind::bytes)
    for (uint64_t word : term.first.words()) hash = mix(hash, word);
  return hash;
}

}  // namespace

Cache::Cache(Store& store) : store_(store) { store_.caches_.insert(this); }

Cache::~Cache() { store_.caches_.erase(this); }

std::pair<Term*, bool> Store::intern(Term& draft) {
  draft.hash = content_hash(draft);
  if (auto found = table_.find(&draft); found != table_.end()) return {found->first, false};
  draft.born = step_;
  Term* term = allocate();
  *term = std::move(draft);
  table_.try_emplace(term);
  charge(size_of_lists(*term));
  return {term, true};
}

Term* Store::allocate() {
  charge(term_size);
  ++term_count_;
  if (!free_.empty()) {
    Term* term = free_.back();
    free_.pop_back();
    term->born = step_;
    return term;
  }
  // A block is filled term by term, so that no step pays for touching all of its pages.
  if (blocks_.empty() || blocks_.back().size() == block_size)
    blocks_.emplace_back().reserve(block_size);
  Term* term = &blocks_.back().emplace_back();
  term->born = step_;
  return term;
}

Term** Store::allocate_transitions(size_t size) {
  if (transition_block_used_ + size > transition_block_size) {
    transition_blocks_.emplace_back(new Term*[transition_block_size]);
    transition_block_used_ = 0;
  }
  return transition_blocks_.back().get() +
         std::exchange(transition_block_used_, transition_block_used_ + size);
}

void Store::add_transition_table(Term* term) {
  const uint8_t sole_byte = std::exchange(term->transitions_begin, term->first.lowest());
  size_t size = term->first.highest() - term->transitions_begin + 1;
  term->transitions = allocate_transitions(size);
  std::fill_n(term->transitions, size, nullptr);
  term->transitions[sole_byte - term->transitions_begin] =
      std::exchange(term->sole_transition, nullptr);
  charge(size * sizeof(Term*));
}

void Store::check_live_bytes() {
  has_collected_ = false;
  if (live_ > meter.limits.live_bytes)
    throw LimitExceeded("live_bytes", "the grammars and matchers in use hold too much memory");
}

void Store::collect(size_t allowance) {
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
  mark_all([](const Term& term) { return term.pins > 0; });
  // A free term is a `nothing`, and the real one is pinned.
  charged_ =
      mark_all([&](const Term& term) { return term.born != step_ && term.kind != Kind::nothing; });
  for (Cache* cache : caches_) cache->drop();
  sweep(/*keeps_transitions=*/true);
}

void Store::keep(Term* term, size_t bytes) {
  const size_t terms = mark(term);
  charged_ += terms;
  allowance_ -= std::min(allowance_, terms + bytes);
}

// Marks a term and its subterms, and returns the bytes of those that were not marked yet.
size_t Store::mark(Term* root) {
  size_t bytes = 0;
  auto visit = [&](Term* term) {
    if (term && !std::exchange(term->marked, true)) unvisited_.push_back(term);
  };
  for (visit(root); !unvisited_.empty();) {
    Term* term = unvisited_.back();
    unvisited_.pop_back();
    bytes += term_size + size_of_lists(*term) + (term->table ? term->table->memory() : 0);
    if (term->automaton && marked_automata_.try_emplace(term->automaton.get()).second)
      bytes += term->automaton->memory();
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

// Copies the transitions that lead to marked terms into a new table.
void Store::keep_transitions(Term& term) {
  auto if_marked = [](Term* next) { return next && next->marked ? next : nullptr; };
  term.sole_transition = if_marked(term.sole_transition);
  if (!term.transitions) return;
  const std::span old(term.transitions, term.first.highest() - term.transitions_begin + 1);
  term.transitions = allocate_transitions(old.size());
  std::ranges::transform(old, term.transitions, if_marked);
  charged_ += old.size_bytes();
}

void Store::sweep(bool keeps_transitions) {
  marked_automata_ = {};
  const auto old_transitions = std::exchange(transition_blocks_, {});
  transition_block_used_ = transition_block_size;
  if (keeps_transitions)
    for (auto& block : blocks_)
      for (Term& term : block)
        if (term.marked) keep_transitions(term);

  std::erase_if(blocks_,
                [](const auto& block) { return std::ranges::none_of(block, &Term::marked); });
  table_ = {};
  table_.max_load_factor(max_load);
  free_.clear();
  term_count_ = 0;
  for (auto& block : blocks_) {
    for (Term& term : block) {
      if (std::exchange(term.marked, false)) {
        if (!keeps_transitions) term.transitions = nullptr, term.sole_transition = nullptr;
        ++term_count_;
        if (term.kind != Kind::call) table_.try_emplace(&term);
      } else {
        term = Term();
        free_.push_back(&term);
      }
    }
  }
}

}  // namespace cfg
