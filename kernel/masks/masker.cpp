#include "masks/masker.hpp"

#include <algorithm>

namespace cfg {

namespace {

// Splitting by structure recurses. Walking is always right, and takes over at this depth.
constexpr int max_depth = 100;

// In the time of one trie node.
constexpr size_t lookup_cost = 16, walk_cost = 150, exit_cost = 6;

// Terms that are best walked whole: taking them apart would only multiply frontiers.
bool is_lexeme(const Term* term, Closer closer) {
  switch (term->kind) {
    case Kind::concat:
    case Kind::call:
    case Kind::nonempty:
      return false;
    case Kind::choice:
      return term->enumerated;
    case Kind::repeat:
      return (term->is_star() && !term->recursive) ||
             (term->repeats_a_class() && (closer || term->max == unbounded));
    default:
      return true;
  }
}

template <class T>
void sort_unique(List<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

Masker::Masker(Engine& engine, std::vector<Trie::Entry> tokens, size_t words)
    : Cache(engine.store),
      engine_(engine),
      trie_(std::move(tokens)),
      words_(words),
      frontiers_(engine.store, trie_),
      walker_(engine, trie_, words) {}

void Masker::fill(Term* state, Bitmask mask, Backoff& backoff) {
  auto known = known_masks_.find(state);
  if (known == known_masks_.end()) {
    List<const TokenSet*> sets = allowed_sets(state, backoff);
    store_.charge(128 + sets.capacity() * sizeof(void*));
    known = known_masks_.emplace(state, std::move(sets)).first;
  }
  TokenSet::fill(mask, known->second);
}

List<const TokenSet*> Masker::allowed_sets(Term* state, Backoff& backoff) {
  if (backoff.should_try()) {
    work_ = 0;
    allowance_ = backoff.allowance(engine_.tuning.split_work);
    std::optional<Split> found = follow({frontiers_.whole(), state, std::nullopt}, 0);
    backoff.record(found.has_value());
    if (found) {
      compact(found->inside);
      return std::move(found->inside);
    }
  }
  uint64_t before = store_.meter.work();
  walker_.walk(*frontiers_.whole(), state, std::nullopt);
  backoff.record_walk(store_.meter.work() - before);
  return {keep(walker_.accepted_tokens())};
}

const Masker::Split* Masker::split(Task task, int depth) {
  Term* term = task.term = within_reach(task.term);
  if (auto known = known_splits_.find(task); known != known_splits_.end()) return known->second;

  std::optional<Split> result;
  if (is_lexeme(term, task.closer) || task.frontier->weight <= engine_.tuning.light_frontier ||
      depth >= max_depth) {
    result = walk(task);
  } else {
    bool wrapper = term->kind == Kind::call || term->kind == Kind::nonempty;
    result = follow({task.frontier, wrapper ? term->left : term, task.closer}, depth + 1);
    if (!result) return nullptr;
    compact(result->inside);
    sort_unique(result->rests);
  }
  store_.charge(192 + (result->inside.capacity() + result->rests.capacity()) * sizeof(void*));
  const Split* kept = &splits_.emplace_back(std::move(*result));
  known_splits_.emplace(task, kept);
  return kept;
}

Masker::Split Masker::walk(Task task) {
  if (task.frontier == frontiers_.whole() && task.term->first.size() >= engine_.tuning.wide_term)
    if (Term* relaxed = Guide::term_for(task.term, engine_.terms, engine_.parser.filters()))
      return walk_beside(relaxed, task);
  walker_.walk(*task.frontier, task.term, task.closer);
  return last_walk();
}

Masker::Split Masker::walk_beside(Term* guides_term, Task task) {
  const auto& [guide, guides_split] = guide_of(guides_term, task.closer);
  Split result = guides_split;
  if (guide.foretells(task.term, guides_term, trie_.height())) return result;
  walker_.walk_beside(guide, *task.frontier, task.term, task.closer);
  if (walker_.exits() != guide.exits) result.rests = last_exits();
  if (walker_.lost_tokens()) {
    List<uint32_t> mask(words_);
    TokenSet::fill(mask, result.inside);
    walker_.forbid_lost(mask);
    result.inside = {keep(TokenSet::of_mask(std::move(mask)))};
  }
  return result;
}

const std::pair<Guide, Masker::Split>& Masker::guide_of(Term* term, Closer closer) {
  Task task{frontiers_.whole(), term, closer};
  if (auto known = guides_.find(task); known != guides_.end()) return known->second;
  Guide guide = walker_.survey(*task.frontier, term, closer);
  store_.charge(256 + guide.runs.size() * sizeof(Run) + guide.exits.size() * sizeof(uint32_t));
  size_t work = work_;
  Split split = last_walk();
  work_ = work;  // later masks repay it
  return guides_.try_emplace(task, std::move(guide), std::move(split)).first->second;
}

Masker::Split Masker::last_walk() {
  work_ += walk_cost + walker_.visited();
  Split result{{}, last_exits()};
  if (TokenSet tokens = walker_.accepted_tokens(); !tokens.empty())
    result.inside.push_back(keep(std::move(tokens)));
  return result;
}

List<const Frontier*> Masker::last_exits() {
  if (walker_.exits().empty()) return {};
  work_ += walker_.exits().size() * exit_cost;
  return {frontiers_.of(walker_.exits())};
}

// A narrow head has few exits anyway, and without a closer its split serves in more places.
Closer Masker::closer_of(const Term* head, const Term* tail, Closer outer) const {
  if (head->enumerated || head->recursive || head->first.size() < engine_.tuning.wide_term)
    return std::nullopt;
  if (tail->kind == Kind::empty) return outer;
  if (tail->nullable() || tail->first.size() != 1) return std::nullopt;
  return tail->first.lowest();
}

// Splits by the structure of the term: each part takes the frontiers that the part before it left.
std::optional<Masker::Split> Masker::follow(Task task, int depth) {
  Terms& terms = engine_.terms;
  Split result;
  using Key = std::pair<const Frontier*, Term*>;
  List<Key> todo;
  Set<Key> seen;
  auto visit = [&](const Frontier* frontier, Term* term) {
    if (frontier->first.intersects(term->first) && seen.try_emplace({frontier, term}).second)
      todo.emplace_back(frontier, term);
  };

  visit(task.frontier, task.term);
  while (!todo.empty()) {
    if ((work_ += lookup_cost) > allowance_) return std::nullopt;
    const Frontier* frontier = todo.back().first;
    Term* term = within_reach(todo.back().second);
    todo.pop_back();

    Term *head = term, *tail = terms.empty();
    if (term->kind == Kind::concat) {
      head = term->left, tail = term->right;
      if (head->nullable()) visit(frontier, tail);
      if (!frontier->first.intersects(head->first)) continue;
    } else if (!is_lexeme(term, closer_of(term, tail, task.closer))) {
      if (term->kind == Kind::repeat) head = term->left, tail = terms.after_one(term);
      for (Term* option : term->options) visit(frontier, option);
      if (term->kind == Kind::choice) continue;
    }
    const Split* part = split({frontier, head, closer_of(head, tail, task.closer)}, depth);
    if (!part) return std::nullopt;
    result.inside.insert(result.inside.end(), part->inside.begin(), part->inside.end());
    for (const Frontier* rest : part->rests) {
      if (tail->nullable()) result.rests.push_back(rest);
      visit(rest, tail);
    }
  }
  return result;
}

// No token can tell apart the counts that lie beyond its length.
Term* Masker::within_reach(Term* term) {
  if (term->kind != Kind::repeat || term->max <= trie_.height()) return term;
  uint32_t min = std::min(term->min, trie_.height());
  if (min == term->min && term->max == unbounded) return term;
  return engine_.terms.repeat(term->left, min, unbounded);
}

Term* Masker::without_far_count(Term* frame) {
  if (frame->kind == Kind::repeat && frame->min == 0) return within_reach(frame);
  if (frame->kind != Kind::intersection || frame->right->max <= trie_.height()) return frame;
  Term* relaxed = Guide::term_for(frame, engine_.terms, engine_.parser.filters());
  bool is_far =
      relaxed && guide_of(relaxed, std::nullopt).first.foretells(frame, relaxed, trie_.height());
  return is_far ? relaxed : frame;
}

// Keeps a union quick to apply.
void Masker::compact(List<const TokenSet*>& sets) {
  sort_unique(sets);
  size_t cost = 0;
  for (const TokenSet* set : sets) cost += set->cost() + 32;
  if (sets.size() > 1 && cost > 4 * TokenSet::dense_cost(words_))
    sets = {keep(TokenSet::union_of(sets, words_))};
}

const TokenSet* Masker::keep(TokenSet set) {
  store_.charge(set.memory());
  return &sets_.emplace_back(std::move(set));
}

void Masker::drop() {
  known_masks_ = {};
  known_splits_ = {};
  guides_ = {};
  splits_.clear();
  sets_.clear();
  frontiers_.clear();
}

}  // namespace cfg
