#include "terms/store.hpp"

#include <algorithm>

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
    return term;
  }
  // A block is filled term by term, so that no step pays for touching all of its pages.
  if (blocks_.empty() || blocks_.back().size() == block_size)
    blocks_.emplace_back().reserve(block_size);
  return &blocks_.back().emplace_back();
}

void Store::add_transition_table(Term* term) {
  const uint8_t sole_byte = std::exchange(term->transitions_begin, term->first.lowest());
  size_t size = term->first.highest() - term->transitions_begin + 1;
  if (transition_block_used_ + size > transition_block_size) {
    transition_blocks_.emplace_back(new Term*[transition_block_size]);
    transition_block_used_ = 0;
  }
  term->transitions = transition_blocks_.back().get() + transition_block_used_;
  std::fill_n(term->transitions, size, nullptr);
  term->transitions[sole_byte - term->transitions_begin] = term->sole_transition;
  transition_block_used_ += size;
  charge(size * sizeof(Term*));
}

void Store::make_room() {
  collect();
  if (live_ > meter.limits.live_bytes)
    throw LimitExceeded("live_bytes", "the grammars and matchers in use hold too much memory");
}

void Store::collect() {
  for (Cache* cache : caches_) cache->drop();
  mark_pinned();
  sweep();
  transition_blocks_.clear();
  transition_block_used_ = transition_block_size;
  charged_ = 0;
}

void Store::mark_pinned() {
  std::vector<Term*> stack;
  auto mark = [&](Term* term) {
    if (term && !std::exchange(term->marked, true)) stack.push_back(term);
  };
  for (auto& block : blocks_)
    for (Term& term : block)
      if (term.pins) mark(&term);
  while (!stack.empty()) {
    Term* term = stack.back();
    stack.pop_back();
    mark(term->left);
    mark(term->right);
    for (Term* option : term->options) mark(option);
  }
}

void Store::sweep() {
  std::erase_if(blocks_,
                [](const auto& block) { return std::ranges::none_of(block, &Term::marked); });
  table_ = {};
  free_.clear();
  live_ = term_count_ = 0;
  for (auto& block : blocks_) {
    for (Term& term : block) {
      if (std::exchange(term.marked, false)) {
        term.transitions = nullptr;
        term.sole_transition = nullptr;
        ++term_count_;
        live_ += term_size + size_of_lists(term) + (term.table ? term.table->memory() : 0);
        if (term.kind != Kind::call) table_.try_emplace(&term);
      } else {
        term = Term();
        free_.push_back(&term);
      }
    }
  }
}

}  // namespace cfg
