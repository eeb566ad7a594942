// A finished walk over the whole trie, from which the walks of similar terms copy.
//
// "Any key but these" is a plain string after a byte or two, and a pattern with a maximum length
// is the bare pattern for all but the longest tokens. Only where they differ must they be walked.
#pragma once

#include <vector>

#include "filters.hpp"

namespace cfg {

// Trie nodes from `first` up to `second`.
using Run = std::pair<uint32_t, uint32_t>;

struct Guide {
  // `term` without its exceptions or its count, or null if it has none.
  static Term* term_for(Term* term, Terms& terms, Filters& filters) {
    if (!term->is_filter()) return nullptr;
    if (term->kind == Kind::difference) return term->right->enumerated ? term->left : nullptr;
    if (!term->right->is_counter()) return nullptr;
    return filters.make(term->kind, term->left, terms.repeat(term->right->left, 0, unbounded));
  }

  // Whether `state` does with the next `height` bytes just what `own`, a state of this walk, does.
  bool foretells(const Term* state, const Term* own, uint32_t height) const {
    if (state == own) return true;
    auto is_far = [&](const Term* counter) {
      return counter->is_counter() && counter->min == 0 &&
             counter->max >= uint64_t{height} + longest_way;
    };
    if (state->kind == Kind::intersection) {
      // Without its count, "any text" has dropped out of the guide.
      if (state->left == own)
        return is_far(state->right) && state->right->left->singles == any_character;
      if (own->kind == state->kind && own->left == state->left)
        state = state->right, own = own->right;
    }
    return is_far(state) && own->is_star() && state->left == own->left;
  }

  Term* term;
  std::vector<Run> runs;        // of accepted nodes, ascending
  std::vector<uint32_t> exits;  // ascending
  uint32_t longest_way;         // from any state of the walk to the end of a sentence
};

}  // namespace cfg
