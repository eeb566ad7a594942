// A finished walk over the whole trie, from which the walks of narrower terms copy.
//
// "Any key but these" is a plain string after a byte or two, and a pattern with a maximum length
// is the bare pattern for all but the longest tokens. Only where they differ must they be walked.
#pragma once

#include <vector>

#include "terms/filters.hpp"

namespace cfg {

// Trie nodes from `first` up to `second`.
using Run = std::pair<uint32_t, uint32_t>;

struct Guide {
  // `term` without its exceptions or its count, or null if no guide would help.
  static Term* term_for(Term* term, Terms& terms, Filters& filters);

  // Whether `state` does with the next `height` bytes just what `own`, a state of this walk, does.
  bool foretells(const Term* state, const Term* own, uint32_t height) const;

  // Whether it at least allows the same bytes, though it may end in fewer places.
  bool allows_the_same(const Term* state, const Term* own, uint32_t height) const;

  bool accepts_all(Run nodes) const;

  Term* term;
  std::vector<Run> runs;        // of accepted nodes, ascending
  std::vector<uint32_t> exits;  // ascending
  uint32_t longest_way;         // from any state of the walk to the end of a sentence
};

}  // namespace cfg
