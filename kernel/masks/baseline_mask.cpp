#include "masks/baseline_mask.hpp"

#include <algorithm>

namespace cfg {

namespace {

// Returns the counter in `state` if `baseline_state` is the same term with a star in its place, and
// if the counter allows at least `iterations` more. Otherwise returns null.
const Term* counter_with_room(const Term* state, const Term* baseline_state, uint64_t iterations) {
  if (state->kind == Kind::concat && baseline_state->kind == Kind::concat &&
      state->left == baseline_state->left)
    state = state->right, baseline_state = baseline_state->right;
  bool found =
      state->is_counter() && baseline_state->is_star() && state->left == baseline_state->left;
  return found && state->max >= iterations ? state : nullptr;
}

// Returns the alternatives of `term` that are not lists of strings.
Term* without_strings(Term* term, Terms& terms) {
  if (term->is_string_list) return terms.nothing();
  if (term->kind != Kind::choice) return term;
  List<Term*> others = term->options;
  std::erase_if(others, [](const Term* option) { return option->is_string_list; });
  return terms.choice(others);
}

}  // namespace

Term* BaselineMask::relax(Term* term, Terms& terms, BooleanOps& boolean_ops) {
  if (term->repeats_a_class()) return terms.repeat(term->left, 0, unbounded);
  if (term->kind == Kind::difference) {
    Term* patterns = without_strings(term->right, terms);
    return patterns == term->right ? nullptr : boolean_ops.make(term->kind, term->left, patterns);
  }
  if (term->kind != Kind::intersection || !term->right->is_counter()) return nullptr;
  return boolean_ops.make(term->kind, term->left, terms.repeat(term->right->left, 0, unbounded));
}

bool BaselineMask::equivalent_up_to(const Term* state, const Term* baseline_state,
                                    uint32_t height) const {
  if (state == baseline_state) return true;
  uint64_t iterations = height;
  if (state->kind == Kind::intersection) {
    iterations += max_completion;  // leave room to complete the pattern after the token
    // A counter over any character relaxes to "any text", which the intersection simplifies away.
    // The baseline's state is then the pattern alone.
    if (const Term* count = state->right; state->left == baseline_state)
      return count->is_counter() && count->min == 0 && count->max >= iterations &&
             count->left->one_char_matches == any_character;
    if (baseline_state->kind != state->kind || baseline_state->left != state->left) return false;
    state = state->right, baseline_state = baseline_state->right;
  }
  const Term* counter = counter_with_room(state, baseline_state, iterations);
  return counter && counter->min == 0;
}

bool BaselineMask::same_prefixes_up_to(const Term* state, const Term* baseline_state,
                                       uint32_t height) const {
  // Every state of a star has infinitely many sentences, so subtracting a finite list of strings
  // removes no viable prefix.
  if (state->kind == Kind::difference)
    return term->is_star() && state->left == baseline_state && state->right->is_string_list;
  return counter_with_room(state, baseline_state, height) != nullptr;
}

bool BaselineMask::accepts_all(NodeRange nodes) const {
  auto range = std::ranges::upper_bound(accepted, nodes.first, {}, &NodeRange::second);
  return range != accepted.end() && range->first <= nodes.first && nodes.second <= range->second;
}

}  // namespace cfg
