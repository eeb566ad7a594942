// Keeps only the tokens after which a sentence still fits in the tokens that are left.
//
// Where every byte is a token, the bytes that are left bound the tokens. That is much quicker to
// know than the count of `CompletionCounter`, and decides most steps.
#pragma once

#include "matcher/completion_counter.hpp"

namespace cfg {

class TokenBudget : Cache {
 public:
  explicit TokenBudget(Language& language);

  // Whether `state` can be finished in `left` tokens. An end token is free.
  bool fits(State state, uint32_t left) { return cost(state, left) <= left; }

  // The least budget with which `state` allows a token.
  uint32_t min_budget(State state) { return counter_.count_with_lookahead(state); }

  // Takes the mask of `state`, and says whether it lost a token.
  bool narrow(State state, uint32_t left, Bitmask mask);

 private:
  struct Pass;

  // The count of `state`, or its length in bytes where even that fits in `left`.
  uint32_t cost(State state, uint32_t left);
  bool bytes_suffice(uint32_t length, uint32_t left) const;

  // The most bytes that are left after one token, or `unbounded` where bytes do not tell.
  uint32_t max_length_after(State state);

  void check_text(Pass& pass);
  void check_references(Pass& pass);
  void check_token(Pass& pass, uint32_t token, State next);
  bool record_cost(Pass& pass, State next);  // and say whether it fits
  void drop() override;

  Language& language_;
  CompletionCounter counter_;
  Map<State, uint32_t> max_costs_;  // after any one token
  Map<State, uint32_t> max_lengths_after_;
};

}  // namespace cfg
