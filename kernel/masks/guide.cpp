#include "masks/guide.hpp"

#include <algorithm>

namespace cfg {

namespace {

// The counter in `state`, if `own` is the same but for a star in its place, and if it has room for
// `rounds` more.
const Term* far_counter(const Term* state, const Term* own, uint64_t rounds) {
  if (state->kind == Kind::concat && own->kind == Kind::concat && state->left == own->left)
    state = state->right, own = own->right;
  bool found = state->is_counter() && own->is_star() && state->left == own->left;
  return found && state->max >= rounds ? state : nullptr;
}

}  // namespace

Term* Guide::term_for(Term* term, Terms& terms, Filters& filters) {
  if (term->repeats_a_class()) return terms.repeat(term->left, 0, unbounded);
  if (term->kind == Kind::difference) return term->right->enumerated ? term->left : nullptr;
  if (term->kind != Kind::intersection || !term->right->is_counter()) return nullptr;
  return filters.make(term->kind, term->left, terms.repeat(term->right->left, 0, unbounded));
}

bool Guide::foretells(const Term* state, const Term* own, uint32_t height) const {
  if (state == own) return true;
  uint64_t rounds = height;
  if (state->kind == Kind::intersection) {
    rounds += longest_way;  // the pattern must still be able to end
    // Without its count, "any text" has dropped out of the guide.
    if (const Term* count = state->right; state->left == own)
      return count->is_counter() && count->min == 0 && count->max >= rounds &&
             count->left->singles == any_character;
    if (own->kind != state->kind || own->left != state->left) return false;
    state = state->right, own = own->right;
  }
  const Term* counter = far_counter(state, own, rounds);
  return counter && counter->min == 0;
}

bool Guide::allows_the_same(const Term* state, const Term* own, uint32_t height) const {
  // Each state of a loop has endless sentences, and a finite list cannot take them all away.
  if (state->kind == Kind::difference)
    return term->is_star() && state->left == own && state->right->enumerated;
  return far_counter(state, own, height) != nullptr;
}

bool Guide::accepts_all(Run nodes) const {
  auto run = std::ranges::upper_bound(runs, nodes.first, {}, &Run::second);
  return run != runs.end() && run->first <= nodes.first && nodes.second <= run->second;
}

}  // namespace cfg
