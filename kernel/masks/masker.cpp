#include "masks/masker.hpp"

#include <algorithm>

namespace cfg {

namespace {

// The limit on the recursion of `split_by_structure`. Deeper terms are walked, which is correct for
// any term.
constexpr int max_depth = 100;

// These costs are in trie node visits.
constexpr size_t lookup_cost = 16, walk_cost = 150, exit_cost = 6;

constexpr uint32_t uses_before_merging = 8;

// Few tokens have this many characters, so such a bound adds few exits to those of a star.
constexpr uint32_t long_counter = 12;

// Whether a term should be walked as a unit, like a lexeme in a parser that has a lexer. Splitting
// such a term into its parts would only create more frontiers.
bool is_lexeme(const Term* term, FollowBytes follow_bytes) {
  switch (term->kind) {
    case Kind::concat:
      return term->is_string_list && term->left->kind == Kind::bytes;
    case Kind::call:
    case Kind::nonempty:
    case Kind::capture:
    case Kind::unordered:
    case Kind::member_range:
    case Kind::block:
      return false;
    case Kind::choice:
      return term->is_string_list;
    case Kind::repeat:
      return (term->is_star() && !term->recursive) ||
             (term->repeats_a_class() && (follow_bytes.are_known || term->max >= long_counter));
    default:
      return true;
  }
}

template <class T>
void sort_unique(List<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

// A Worklist is a queue that takes each item only once. Most are so short that a search is quicker
// than a hash table.
template <class Item>
class Worklist {
 public:
  Worklist() { items_.reserve(8); }

  bool empty() const { return taken_ == items_.size(); }
  Item take() { return items_[taken_++]; }

  void add(Item item) {
    const auto searched = std::span(items_).first(std::min(items_.size(), most_searched));
    if (std::ranges::find(searched, item) != searched.end()) return;
    if (items_.size() < most_searched || others_.try_emplace(item).second) items_.push_back(item);
  }

 private:
  static constexpr size_t most_searched = 32;

  List<Item> items_;
  Set<Item> others_;  // the items after those that are searched
  size_t taken_ = 0;
};

}  // namespace

Masker::Masker(Engine& engine, const Trie& trie, size_t words)
    : engine_(engine),
      trie_(trie),
      words_(words),
      cache_(engine.store, trie),
      walker_(engine, trie, words) {}

uint32_t Masker::fill(Term* state, Bitmask mask, Backoff& backoff) {
  const Task task{nullptr, state, {}};
  Split* found = cache_.masks.find(task);
  if (found)
    reuse(*found);
  else
    found = cache_.masks.add(task, allowed_sets(state, backoff));
  TokenSet::fill(mask, found->context_independent);
  return found->peak;
}

Split Masker::allowed_sets(Term* state, Backoff& backoff) {
  if (backoff.should_try()) {
    work_ = 0;
    allowance_ = backoff.allowance(engine_.tuning.split_work);
    std::optional<Split> found = split_by_structure({cache_.frontiers.whole(), state, {}}, 0);
    backoff.record(found.has_value());
    if (found) {
      sort_unique(found->context_independent);
      return {std::move(found->context_independent), {}, found->peak};
    }
  }
  uint64_t before = engine_.store.meter.work();
  walker_.walk(*cache_.frontiers.whole(), state, {});
  backoff.record_walk(engine_.store.meter.work() - before);
  return {{cache_.keep(walker_.accepted_tokens())}, {}, state->ceiling};
}

const Split* Masker::split(Task task, int depth) {
  Term* term = task.term = widen_bounds(task.term);
  if (Split* known = cache_.splits.find(task)) {
    reuse(*known);
    return known;
  }

  std::optional<Split> result;
  // The state of a container seldom comes again, but the splits of its members do.
  bool is_light = task.frontier->weight <= engine_.tuning.light_frontier && !term->in_container;
  if (is_lexeme(term, task.follow_bytes) || is_light || depth >= max_depth) {
    result = walk(task);
  } else {
    Term* inner = term->is_wrapper() ? term->left : term;
    result = split_by_structure({task.frontier, inner, task.follow_bytes}, depth + 1);
    if (!result) return nullptr;
    sort_unique(result->context_independent);
    sort_unique(result->context_dependent);
  }
  return cache_.splits.add(task, std::move(*result));
}

Split Masker::walk(Task task) {
  if (task.frontier == cache_.frontiers.whole() &&
      task.term->first.size() >= engine_.tuning.wide_term)
    if (Term* relaxed = BaselineMask::relax(task.term, engine_.terms, engine_.parser.boolean_ops()))
      return walk_against_baseline(relaxed, task);
  uint32_t peak = task.term->ceiling;
  if (walker_.walk_list(*task.frontier, task.term, task.follow_bytes))
    peak = task.term->automaton()->longest(*task.term);
  else if (peak == unbounded)
    peak = walker_.walk_and_measure(*task.frontier, task.term, task.follow_bytes);
  else
    walker_.walk(*task.frontier, task.term, task.follow_bytes);
  Split result = split_of_last_walk();
  result.peak = peak;
  return result;
}

// Starts from the baseline's split, and corrects it where the stricter term differs.
Split Masker::walk_against_baseline(Term* baseline_term, Task task) {
  const Baseline& known = baseline_for(baseline_term, task.follow_bytes);
  const BaselineMask& baseline = known.mask;
  Split result = known;
  result.peak = std::min(task.term->ceiling, baseline.max_completion);
  if (baseline.equivalent_up_to(task.term, baseline_term, trie_.height())) return result;
  walker_.walk_against_baseline(baseline, *task.frontier, task.term, task.follow_bytes);
  result.peak = std::min(task.term->ceiling, walker_.max_completion());
  if (walker_.exits() != baseline.exits) result.context_dependent = exits_of_last_walk();
  if (walker_.rejects_more()) {
    List<uint32_t> mask(words_);
    TokenSet::fill(mask, result.context_independent);
    walker_.forbid_rejected(mask);
    result.context_independent = {cache_.keep(TokenSet::of_mask(std::move(mask)))};
  }
  return result;
}

const Baseline& Masker::baseline_for(Term* term, FollowBytes follow_bytes) {
  Task task{cache_.frontiers.whole(), term, follow_bytes};
  if (const Baseline* known = cache_.baselines.find(task)) return *known;
  BaselineMask baseline = walker_.walk_baseline(*task.frontier, term, follow_bytes);
  size_t work = work_;
  Split split = split_of_last_walk();
  work_ = work;  // later masks reuse the baseline, so this mask is not charged
  return *cache_.baselines.add(task, {std::move(split), std::move(baseline)});
}

Split Masker::split_of_last_walk() {
  work_ += walk_cost + walker_.visited();
  Split result{{}, exits_of_last_walk()};
  if (TokenSet tokens = walker_.accepted_tokens(); !tokens.empty())
    result.context_independent.push_back(cache_.keep(std::move(tokens)));
  return result;
}

List<const Frontier*> Masker::exits_of_last_walk() {
  if (walker_.exits().empty()) return {};
  work_ += walker_.exits().size() * exit_cost;
  return {cache_.frontiers.of(walker_.exits())};
}

// Returns the follow bytes of `head`, if they are worth using. A head with few first bytes has few
// exits anyway, and its split is reused in more contexts without them.
FollowBytes Masker::follow_bytes_of(const Term* head, const Term* tail, FollowBytes outer) const {
  if (head->is_string_list || head->recursive || head->first.size() < engine_.tuning.wide_term)
    return {};
  if (tail->kind == Kind::empty) return outer;
  if (tail->nullable() || tail->first.empty() || tail->first.size() > 2) return {};
  return {true, tail->first.lowest(), tail->first.highest()};
}

// Splits a term by decomposing it, with a worklist of (frontier, term) pairs. A choice passes the
// frontier to each alternative. Any other term is seen as a head followed by a tail. The head's
// split comes from `split`: its context-independent tokens are accepted, and its context-dependent
// frontiers are queued with the tail. If the tail is nullable, those frontiers are also
// context-dependent for the whole term.
std::optional<Split> Masker::split_by_structure(Task task, int depth) {
  Terms& terms = engine_.terms;
  Split result;
  Worklist<std::pair<const Frontier*, Term*>> todo;
  auto visit = [&](const Frontier* frontier, Term* term) {
    if (frontier->first.intersects(term->first)) todo.add({frontier, term});
  };

  visit(task.frontier, task.term);
  while (!todo.empty()) {
    if ((work_ += lookup_cost) > allowance_) return std::nullopt;
    const auto [frontier, exact] = todo.take();
    if (widening_shortens(exact)) result.peak = unbounded;
    Term* term = widen_bounds(exact);

    Term *head = term, *tail = terms.empty();
    if (term->kind == Kind::concat) {
      head = term->left, tail = term->right;
      if (head->nullable()) visit(frontier, tail);
      if (!frontier->first.intersects(head->first)) continue;
    } else if (term->is_parametric()) {
      for (Term* option : engine_.parser.unfold(term, frontier->first)) visit(frontier, option);
      continue;
    } else if (!is_lexeme(term, follow_bytes_of(term, tail, task.follow_bytes))) {
      if (term->kind == Kind::repeat) head = term->left, tail = terms.after_one_iteration(term);
      for (Term* option : term->options) visit(frontier, option);
      if (term->kind == Kind::choice) continue;
    }
    const Split* part =
        split({frontier, head, follow_bytes_of(head, tail, task.follow_bytes)}, depth);
    if (!part) return std::nullopt;
    if (widening_shortens(head)) result.peak = unbounded;
    if (!part->context_independent.empty())
      result.peak = std::max(result.peak, saturated(uint64_t{part->peak} + tail->shortest));
    result.context_independent.insert(result.context_independent.end(),
                                      part->context_independent.begin(),
                                      part->context_independent.end());
    for (const Frontier* rest : part->context_dependent) {
      if (tail->nullable()) result.context_dependent.push_back(rest);
      visit(rest, tail);
    }
  }
  return result;
}

// Widens repetition bounds above the longest token, so that states hit the cache. No token is long
// enough to tell x{0,500} from x*.
Term* Masker::widen_bounds(Term* term) {
  if (term->kind != Kind::repeat || term->max <= trie_.height()) return term;
  uint32_t min = std::min(term->min, trie_.height());
  if (min == term->min && term->max == unbounded) return term;
  return engine_.terms.repeat(term->left, min, unbounded);
}

bool Masker::widening_shortens(const Term* term) const {
  return term->kind == Kind::repeat && term->min > trie_.height();
}

Term* Masker::widen_frame(Term* frame) {
  if (frame->kind == Kind::repeat && frame->min == 0) return widen_bounds(frame);
  if (frame->kind != Kind::intersection || frame->right->max <= trie_.height()) return frame;
  Term* relaxed = BaselineMask::relax(frame, engine_.terms, engine_.parser.boolean_ops());
  bool is_equivalent =
      relaxed && baseline_for(relaxed, {}).mask.equivalent_up_to(frame, relaxed, trie_.height());
  return is_equivalent ? relaxed : frame;
}

// Merges the sets of a split into one if applying them separately is slow. That takes as much
// memory as a mask, so it waits until the split has been used often enough to pay for it.
void Masker::reuse(Split& split) {
  List<const TokenSet*>& sets = split.context_independent;
  if (++split.uses != uses_before_merging || sets.size() < 2) return;
  size_t cost = 0;
  for (const TokenSet* set : sets) cost += set->cost() + 32;
  if (cost > 4 * TokenSet::dense_cost(words_))
    sets = {cache_.keep(TokenSet::union_of(sets, words_))};
}

}  // namespace cfg
