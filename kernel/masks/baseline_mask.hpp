// A finished walk over the whole trie, from which the walks of narrower terms copy.
//
// "Any key but these" is a plain string after a byte or two, and a pattern with a maximum length
// is the bare pattern for all but the longest tokens. Only where they differ must they be walked.
#pragma once

#include <vector>

#include "terms/boolean_ops.hpp"

namespace cfg {

// Trie nodes from `first` up to `second`.
using NodeRange = std::pair<uint32_t, uint32_t>;

struct BaselineMask {
  // `term` without its exceptions or its count, or null if no guide would help.
  static Term* relax(Term* term, Terms& terms, BooleanOps& boolean_ops);

  // Whether `state` does with the next `height` bytes just what `baseline_state`, a state of this
  // walk, does.
  bool equivalent_up_to(const Term* state, const Term* baseline_state, uint32_t height) const;

  // Whether it at least allows the same bytes, though it may end in fewer places.
  bool same_prefixes_up_to(const Term* state, const Term* baseline_state, uint32_t height) const;

  bool accepts_all(NodeRange nodes) const;

  Term* term;
  std::vector<NodeRange> accepted;  // of accepted nodes, ascending
  std::vector<uint32_t> exits;      // ascending
  uint32_t max_completion;          // from any state of the walk to the end of a sentence
};

}  // namespace cfg
