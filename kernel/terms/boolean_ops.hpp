// Intersections and differences of regular terms.
//
// Their derivatives are taken side by side, and nothing is determinised ahead. But such a term can
// have no sentence though both of its sides do, so each new one is searched for its shortest one.
#pragma once

#include "terms/terms.hpp"

namespace cfg {

class Parser;

class BooleanOps {
 public:
  BooleanOps(WorkMeter& meter, Terms& terms, Parser& parser)
      : meter_(meter), terms_(terms), parser_(parser) {}

  // `nothing` if it has no sentence.
  Term* make(Kind kind, Term* left, Term* right);

 private:
  void search(Term* start);

  template <class Visit>
  bool any_successor(Term* term, Visit visit);

  WorkMeter& meter_;
  Terms& terms_;
  Parser& parser_;
};

}  // namespace cfg
