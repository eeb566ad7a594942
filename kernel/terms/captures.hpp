// Captures reads text as the parser does, but also remembers the keys and items that must not come
// twice. The parser alone assumes the worst about them; see `Unordered`.
//
// A capture follows a JSON value or a bare key, so it is resolved just before the byte or the token
// reference after that is read. The key is then taken from the end of the history, and no term has
// to record where it began.
#pragma once

#include "terms/json_value.hpp"

namespace cfg {

class Parser;

// Says how far the parser is right after a capture, for the worst container of a grammar.
enum class Foresight : uint8_t {
  next_key,   // a value comes first, and then it is right until the next key begins
  next_item,  // until the next item begins
  separator,  // it does not even know of the next separator; see `Layout::holds_itself`
};

class Captures {
 public:
  Captures(WorkMeter& meter, Terms& terms, Parser& parser)
      : meter_(meter), terms_(terms), parser_(parser) {}

  // Returns the state after `text`. `history` is the text that led to `state`.
  Term* read(Term* state, std::string_view text, const History& history);

  // Returns `state` as it is for a token reference that comes next, which ends a bare key.
  Term* before_token(Term* state, const History& history);

  // Whether a token reads far enough past a capture for `read` to allow it where the parser does
  // not.
  static bool reaches_past_capture(std::string_view token, Foresight foresight);

  // Returns a superset of the bytes that `read` allows next.
  static ByteSet first(const Term* state);

 private:
  // A Boundary is a place in the text at which a key may have ended.
  struct Boundary {
    const History& before;
    char next;  // the byte after it, or that of `History::special_token`
    Map<Term*, Term*> resolved{};
  };

  Term* resolve(Term* term, Boundary& boundary, int depth);
  Term* reopen(Term* capture, const Boundary& boundary);

  WorkMeter& meter_;
  Terms& terms_;
  Parser& parser_;
};

}  // namespace cfg
