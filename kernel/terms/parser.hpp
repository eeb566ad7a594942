// Moves from state to state by derivatives (Brzozowski, 1964): the derivative of a term by a byte
// is the language of what may follow that byte.
//
// A step opens each part of the state once, for all of its callers together, and so adds only
// as many terms as the grammar has. As in Earley's algorithm, that keeps ambiguity polynomial.
#pragma once

#include <string_view>
#include <vector>

#include "terms/boolean_ops.hpp"

namespace cfg {

class Parser {
 public:
  // A part that reads the next symbol, and all that follows that part.
  struct Branch {
    Term* head;
    Term* continuation;
  };

  Parser(Store& store, Terms& terms)
      : store_(store), terms_(terms), boolean_ops_(store.meter, terms, *this) {}

  BooleanOps& boolean_ops() { return boolean_ops_; }

  Term* step(Term* state, uint8_t byte) {
    if (!state->first.contains(byte)) return terms_.nothing();
    Term* known = state->derivative(byte);
    return known ? known : derive(state, byte);
  }

  Term* step(Term* state, std::string_view text) {
    for (char byte : text) state = step(state, static_cast<uint8_t>(byte));
    return state;
  }

  // Sets `state->self_loops`. It is worth the time once one byte has led back to the state.
  void find_self_loops(Term* state);

  // The token references that can come next.
  std::vector<Branch> token_branches(Term* state);

  // After an exception.
  void reset() {
    branches_.clear();
    depth_ = 0;
  }

 private:
  struct Caller {
    Term* continuation;
    uint32_t next;  // in the list of the same term
  };

  Term* derive(Term* state, uint8_t byte);

  // These also narrow `byte_class` to bytes that have the same derivative.
  Term* derive_boolean_op(Term* state, uint8_t byte, ByteSet& byte_class);
  Term* derive_branches(Term* state, uint8_t byte, ByteSet& byte_class);

  ByteSet firsts_that_lead_to(Term* from, std::span<const ByteSet> sequence, Term* to);
  ByteSet equivalent_bytes(const Term* state, uint8_t byte) const;
  Term* merge_continuations(const Term* term);

  template <class Wanted>
  void expand(Term* state, Wanted wanted, bool keep_string_lists);

  Store& store_;
  Terms& terms_;
  BooleanOps boolean_ops_;
  int depth_ = 0;  // of filters within filters, which are derived by recursion
  uint64_t visit_ = 0;
  std::vector<std::pair<uint32_t, Term*>> queue_;  // a heap, highest rank first
  std::vector<Caller> callers_;
  std::vector<Term*> continuations_;
  std::vector<Branch> branches_;  // a stack, since `derive` may call itself
};

}  // namespace cfg
