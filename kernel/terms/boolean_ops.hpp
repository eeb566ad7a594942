// BooleanOps builds intersections and differences of regular terms, and decides their emptiness.
//
// The derivative of such a term is the same operator applied to the derivatives of its operands, so
// no product automaton is built in advance. However, the result can be the empty language although
// neither operand is. To keep dead ends out of the parser, each new term is searched for its
// shortest sentence.
#pragma once

#include "terms/terms.hpp"

namespace cfg {

class Parser;

class BooleanOps {
 public:
  BooleanOps(WorkMeter& meter, Terms& terms, Parser& parser)
      : meter_(meter), terms_(terms), parser_(parser) {}

  // Returns the intersection or the difference, or `nothing` if its language is empty.
  Term* make(Kind kind, Term* left, Term* right);

 private:
  bool decide_without_bound(Term* term);
  void search(Term* start, uint32_t max_length = unbounded);

  template <class Visit>
  bool any_successor(Term* term, Visit visit);

  WorkMeter& meter_;
  Terms& terms_;
  Parser& parser_;
};

}  // namespace cfg
