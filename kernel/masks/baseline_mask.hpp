// A baseline mask is the recorded walk of a relaxed term over the whole trie. The masks of stricter
// terms are computed from it by walking only the subtrees where they can differ.
//
// Two common kinds of term benefit. "Any key except these" behaves like "any key" after a byte or
// two. A pattern with a maximum length behaves like the pattern alone for all but the longest
// tokens. Both produce many distinct states, each of which would otherwise need a full walk.
#pragma once

#include <vector>

#include "terms/boolean_ops.hpp"

namespace cfg {

// A NodeRange is the half-open range of trie nodes [first, second).
using NodeRange = std::pair<uint32_t, uint32_t>;

struct BaselineMask {
  // Returns the baseline's term for `term`: a difference that excludes only its patterns and not
  // its listed strings, or a counter without its bounds. Returns null if a baseline would not help.
  static Term* relax(Term* term, Terms& terms, BooleanOps& boolean_ops);

  // Whether `state` is equivalent to `baseline_state`, a state of the recorded walk, up to depth
  // `height`: on every text of at most that many bytes, both agree on whether it is a viable prefix
  // and on whether it is a sentence. The test is conservative.
  bool equivalent_up_to(const Term* state, const Term* baseline_state, uint32_t height) const;

  // A weaker test: both states have the same viable prefixes up to depth `height`, but `state` may
  // have fewer sentences among them.
  bool same_prefixes_up_to(const Term* state, const Term* baseline_state, uint32_t height) const;

  bool accepts_all(NodeRange nodes) const;

  Term* term;
  std::vector<NodeRange> accepted;  // the nodes that the walk accepted, in order
  std::vector<uint32_t> exits;      // the walk's `Walker::exits`, in order
  uint32_t max_completion;          // the most bytes that any state of the walk needs to complete
};

}  // namespace cfg
