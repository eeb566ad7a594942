// ParametricRules are rules with a number as their parameter. They have endless instances, so each
// becomes a term only when the parser first reaches it.
#pragma once

#include "terms/term.hpp"

namespace cfg {

class ParametricRules {
 public:
  virtual ~ParametricRules() = default;

  // Returns alternatives of a `block` term that have all of its sentences that start with one of
  // `bytes` or with a token reference.
  virtual List<Term*> unfold(const Term& block, const ByteSet& bytes) = 0;
};

}  // namespace cfg
