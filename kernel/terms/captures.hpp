// Captures reads text as the parser does, but also remembers the keys and items that must not come
// twice. The parser alone assumes the worst about them; see `Unordered`.
//
// A capture follows a JSON value, so it is resolved just before the byte after that value is read.
// The value is then taken from the end of the history, and no term has to record where it began.
#pragma once

#include "terms/json_value.hpp"

namespace cfg {

class Parser;

class Captures {
 public:
  Captures(WorkMeter& meter, Terms& terms, Parser& parser)
      : meter_(meter), terms_(terms), parser_(parser) {}

  // Returns the state after `text`. `history` is the text that led to `state`.
  Term* read(Term* state, std::string_view text, const History& history);

  // Whether a token reads far enough past a capture for `read` to allow it where the parser does
  // not: into the key or item after the next separator.
  static bool reaches_past_capture(std::string_view token, bool in_set);

 private:
  Term* resolve(Term* term, const Spellings& key, Map<Term*, Term*>& resolved, int depth);

  WorkMeter& meter_;
  Terms& terms_;
  Parser& parser_;
};

}  // namespace cfg
