#include "terms/boolean_ops.hpp"

#include <queue>
#include <tuple>

#include "terms/parser.hpp"

namespace cfg {

namespace {

// Whether it is known if the term has a sentence.
bool is_decided(const Term* term) {
  return !term->is_boolean_op() || term->nullable() || term->emptiness != Emptiness::unknown;
}

bool has_sentences(const Term* term) {
  return term->kind != Kind::nothing && term->emptiness != Emptiness::empty;
}

std::span<Term* const> alternatives(Term* const& term) {
  bool splits = term->kind == Kind::choice && !term->is_string_list;
  return splits ? std::span<Term* const>(term->options) : std::span(&term, 1);
}

}  // namespace

Term* BooleanOps::make(Kind kind, Term* left, Term* right) {
  Term* term = terms_.boolean_op(kind, left, right);
  if (!is_decided(term) && !decide_without_bound(term)) search(term);
  return has_sentences(term) ? term : terms_.nothing();
}

// A pattern with a maximum length has a new state after each character. Those that differ only in
// that bound share one search, as long as the shortest sentence is within it. A sentence has no
// more iterations of the counter than it has bytes. Returns whether this has proved `term`
// non-empty.
bool BooleanOps::decide_without_bound(Term* term) {
  // Inside a character, the counter comes after the rest of that character.
  const bool is_inside = term->right->kind == Kind::concat;
  const Term* counter = is_inside ? term->right->right : term->right;
  if (term->kind != Kind::intersection || !counter->is_counter() || counter->min > 0 ||
      counter->max < term->shortest)
    return false;
  Term* star = terms_.repeat(counter->left, 0, unbounded);
  Term* relaxed = terms_.boolean_op(term->kind, term->left,
                                    is_inside ? terms_.concat(term->right->left, star) : star);
  if (!is_decided(relaxed)) search(relaxed, counter->max);
  if (!is_decided(relaxed) || !has_sentences(relaxed) || relaxed->shortest > counter->max)
    return false;
  term->shortest = relaxed->shortest;
  term->emptiness = Emptiness::nonempty;
  return true;
}

// Calls `visit` for each successor of `term` until it returns true. The successors are partial
// derivatives (Antimirov, 1996): the alternatives of the operands are paired one by one, which
// keeps the number of states of an intersection polynomial. The right operand of a difference
// cannot be split, because a sentence must avoid all of its alternatives.
template <class Visit>
bool BooleanOps::any_successor(Term* term, Visit visit) {
  std::pair<Term*, Term*> last{};
  Term* reduced = parser_.unordered().reduce_orders(term->left);
  for (unsigned byte = 0; byte < 256; ++byte) {
    if (!term->first.contains(static_cast<uint8_t>(byte))) continue;
    Term* left = parser_.step(reduced, static_cast<uint8_t>(byte));
    Term* right = parser_.step(term->right, static_cast<uint8_t>(byte));
    if (std::exchange(last, {left, right}) == std::pair{left, right}) continue;
    auto rights =
        term->kind == Kind::difference ? std::span<Term* const>(&right, 1) : alternatives(right);
    for (Term* a : alternatives(left))
      for (Term* b : rights)
        if (visit(terms_.boolean_op(term->kind, a, b))) return true;
  }
  return false;
}

// Decides the emptiness of `start` and finds the length of its shortest sentence, by A* search
// (Hart, Nilsson and Raphael, 1968) over its derivatives. The heuristic is `Term::shortest`, which
// is a lower bound for undecided terms. The goals are the terms that are known to have a sentence.
//
// If no goal is reachable, every visited term is marked as empty. Otherwise the terms on the best
// path are marked as non-empty, and the others keep an improved lower bound. Once every sentence
// must be longer than `max_length`, the search stops and leaves `start` undecided.
void BooleanOps::search(Term* start, uint32_t max_length) {
  struct Visit {
    Term* parent;
    uint32_t distance;
  };
  Map<Term*, Visit> visits{{start, {nullptr, 0}}};
  // The queue yields the lowest estimate first, and breaks ties by the greatest distance.
  std::priority_queue<std::tuple<int64_t, uint32_t, Term*>> queue;
  queue.emplace(-int64_t{start->shortest}, 0, start);
  Term* last = nullptr;  // the last undecided term on the best path so far
  int64_t best = INT64_MAX;

  while (!queue.empty() && -std::get<0>(queue.top()) < best) {
    const int64_t estimate = -std::get<0>(queue.top());
    if (estimate > max_length) return;
    const uint32_t distance = std::get<1>(queue.top()) + 1;
    Term* term = std::get<2>(queue.top());
    queue.pop();
    meter_.spend(256);
    any_successor(term, [&](Term* next) {
      meter_.spend(16);
      int64_t length = int64_t{distance} + next->shortest;
      if (is_decided(next)) {
        if (has_sentences(next) && length < best) best = length, last = term;
        return best <= estimate;
      }
      if (auto seen = visits.find(next); seen == visits.end() || distance < seen->second.distance) {
        visits[next] = {term, distance};
        queue.emplace(-length, distance, next);
      }
      return false;
    });
  }

  for (auto [term, visit] : visits) {
    if (!last)
      term->emptiness = Emptiness::empty;
    else if (best > visit.distance)  // a tighter bound speeds up later searches
      term->shortest = std::max(term->shortest, capped(best - visit.distance));
  }
  for (; last; last = visits[last].parent) last->emptiness = Emptiness::nonempty;
}

}  // namespace cfg
