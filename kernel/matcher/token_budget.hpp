// The token budget narrows a mask to the tokens after which a sentence can still be completed in
// the number of tokens that are left.
//
// The cost of a state is an upper bound on the tokens that complete it. `CompletionCounter` gives a
// good bound, but slowly. If every byte that the grammar uses is a token, the length in bytes of
// the shortest completion is a bound too. It is stored in the term, and it decides most steps.
//
// The masker bounds that length for all next states at once, so a step far from the limit costs one
// comparison. Otherwise narrowing walks the trie and checks the cost of the state after each token.
// The greatest cost is memoized for each state, so a later visit with enough tokens left needs only
// one lookup.
#pragma once

#include "matcher/completion_counter.hpp"

namespace cfg {

class TokenBudget : Cache {
 public:
  explicit TokenBudget(Language& language);

  // Whether `state` can be completed in `left` tokens. The end token is not counted.
  bool fits(State state, uint32_t left) { return cost(state, left) <= left; }

  // Returns the smallest budget with which `state` allows some token.
  uint32_t min_budget(State state) { return counter_.count_with_lookahead(state); }

  // Removes from `mask`, the mask of `state`, the tokens that do not fit in `left` tokens together
  // with a completion. Returns whether it removed any. `peak` is the result of `Language::fill`.
  bool narrow(State state, uint32_t left, uint32_t peak, Bitmask mask);

  // Whether it is quick to see that `state` can be completed in `left` tokens after any one token.
  bool all_fit(State state, uint32_t left, uint32_t peak) {
    return (peak != unbounded && bytes_suffice(peak, left)) || all_fit_by_memo(state, left);
  }

  // Whether a length in bytes may serve as the cost. It must leave a margin of a quarter, so that a
  // memoized cost stays usable while the number of tokens left goes down.
  bool bytes_suffice(uint32_t length, uint32_t left) const {
    return !language_.may_reach_dead_end() && length <= left - left / 4;
  }

  CompletionCounter& counter() { return counter_; }

 private:
  class Pass;

  // Returns the length in bytes of the shortest completion if that fits easily in `left`, or
  // else a quick bound that fits, and otherwise the count of `CompletionCounter`.
  uint32_t cost(State state, uint32_t left);

  bool all_fit_by_memo(State state, uint32_t left);

  // Returns the most bytes that a shortest completion can have after any one token, or `unbounded`
  // if lengths in bytes do not bound the cost.
  uint32_t max_length_after(State state);

  void drop() override;

  Language& language_;
  CompletionCounter counter_;
  Map<State, uint32_t> max_costs_;  // the greatest cost after a token
  Map<State, uint32_t> max_lengths_after_;
};

}  // namespace cfg
