// The parser moves from state to state by Brzozowski derivatives (1964). The derivative of a term
// by a byte is the language of what may follow that byte. Derivatives are memoized in the terms,
// which thus form a lazily built automaton.
//
// One step expands each subterm of the state only once, for all of its callers together, so it
// creates a number of terms that is bounded by the size of the grammar. As in Earley's algorithm,
// this keeps ambiguous grammars polynomial.
#pragma once

#include <string_view>
#include <vector>

#include "terms/boolean_ops.hpp"
#include "terms/captures.hpp"
#include "terms/unordered.hpp"

namespace cfg {

class Parser {
 public:
  // A Branch is one way to go on from a state: `head` reads the next byte or token, and
  // `continuation` is everything that follows `head`.
  struct Branch {
    Term* head;
    Term* continuation;
  };

  Parser(Store& store, Terms& terms)
      : store_(store),
        terms_(terms),
        boolean_ops_(store.meter, terms, *this),
        unordered_(store, terms, *this),
        json_values_(store, terms, unordered_, /*is_python=*/false),
        python_values_(store, terms, unordered_, /*is_python=*/true),
        captures_(store.meter, terms, *this) {}

  BooleanOps& boolean_ops() { return boolean_ops_; }
  Unordered& unordered() { return unordered_; }
  JsonValues& json_values(bool is_python = false) {
    return is_python ? python_values_ : json_values_;
  }
  Captures& captures() { return captures_; }

  // Returns the derivative of `state` by `byte`, which is `nothing` if the byte is not allowed.
  Term* step(Term* state, uint8_t byte) {
    if (!state->first.contains(byte)) return terms_.nothing();
    Term* known = state->transitions.find(byte);
    return known ? known : derive(state, byte);
  }

  Term* step(Term* state, std::string_view text) {
    while (!text.empty()) state = step_into(state, text);
    return state;
  }

  // Reads at least one byte of `text`, which must have one, and removes those that it has read. It
  // may read on through a literal at the head of `state`, and makes no terms for the states inside
  // that. The result is the same term as if it had gone byte by byte.
  Term* step_into(Term* state, std::string_view& text);

  // Computes `state->self_loops`. This is costly, so callers wait until they have seen one byte
  // lead from the state back to itself.
  void find_self_loops(Term* state);

  // Returns alternatives of a parametric term that have all of its sentences that start with one
  // of `bytes` or with a token reference.
  List<Term*> unfold(Term* term, const ByteSet& bytes);

  // Returns the branches that start with a token reference.
  std::vector<Branch> token_branches(Term* state);

  // Clears the scratch state after an exception.
  void reset() {
    branches_.clear();
    depth_ = 0;
  }

 private:
  // A Caller is an entry in the linked list of continuations that wait for one subterm.
  struct Caller {
    Term* continuation;
    uint32_t next;  // the index in `callers_` of the same subterm's next caller
  };

  Term* derive(Term* state, uint8_t byte);
  Term* derive_parametric(Term* state, uint8_t byte);

  // These two compute a derivative, and also narrow `byte_class` to bytes that have the same one.
  // A caller that needs no class passes an empty one, which saves that work.
  Term* derive_boolean_op(Term* state, uint8_t byte, ByteSet& byte_class);
  Term* derive_branches(Term* state, uint8_t byte, ByteSet& byte_class);

  ByteSet firsts_that_lead_to(Term* from, std::span<const ByteSet> sequence, Term* to);
  void keep_equivalent(ByteSet& bytes, const Term* state, uint8_t byte) const;
  Term* merge_continuations(const Term* term);

  template <class Wanted>
  void expand(Term* state, Wanted wanted, bool keep_string_lists);

  Store& store_;
  Terms& terms_;
  BooleanOps boolean_ops_;
  Unordered unordered_;
  JsonValues json_values_;
  JsonValues python_values_;
  Captures captures_;
  int depth_ = 0;  // the nesting of the terms that are derived recursively
  uint64_t visit_ = 0;
  std::vector<std::pair<uint32_t, Term*>> queue_;  // a heap, highest rank first
  std::vector<Caller> callers_;
  std::vector<Term*> continuations_;
  std::vector<Branch> branches_;  // a stack, since `derive` may call itself
};

}  // namespace cfg
