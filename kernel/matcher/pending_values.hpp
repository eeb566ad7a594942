// PendingValues finds the values that a term must still write, for the `Reserve`.
//
// It follows the shortest completion through the structure of the term, so it sees no optional
// part. It departs from that only at a choice between values, where any of them may be wanted. The
// result is an estimate, on which no promise of the token budget rests.
#pragma once

#include "matcher/completion_counter.hpp"

namespace cfg {

// Pending is what the required values of a term may need beyond its shortest completion.
struct Pending {
  uint32_t longer = 0;   // the tokens that the longest alternative of each finite choice adds
  uint32_t halves = 0;   // the half tokens that other bounded values may add, such as dates
  uint32_t texts = 0;    // the free texts, such as strings
  uint32_t numbers = 0;  // the numbers of unbounded length
  uint32_t gaps = 0;     // the places where blanks may come

  bool has_values() const { return longer || halves || texts || numbers; }
  void add(const Pending& other, uint64_t times = 1);
  void raise_to(const Pending& other);
};

// OrdinaryValues has the lengths in tokens of a usual text and number.
struct OrdinaryValues {
  uint32_t text, number;
};

class PendingValues : Cache {
 public:
  PendingValues(Language& language, CompletionCounter& counter, OrdinaryValues ordinary);

  Pending of(Term* term);

  // Returns the half tokens that these values need, if no text or number gets more than `share`.
  uint32_t half_tokens(const Pending& pending, uint32_t share = unbounded) const;

 private:
  // A term, and whether it is inside a recursive rule. Only the outermost rule is entered.
  using Key = std::pair<Term*, bool>;

  // These return a result that counts only if they have pushed nothing onto `stack_`.
  Pending lookup(Term* term, bool in_rule);
  Pending compute(Term* term, bool in_rule);
  Pending of_repeat(const Term* repeat, bool in_rule);
  Pending of_choice(Term* choice, bool in_rule);
  Pending of_container(const Term* state, bool in_rule);
  Pending of_member_range(const Term* range, bool in_rule);

  uint32_t tokens_beyond(Term* option, Term* choice);
  void drop() override;

  Language& language_;
  CompletionCounter& counter_;
  const OrdinaryValues ordinary_;
  Map<Key, Pending> known_;
  std::vector<Key> stack_;
};

}  // namespace cfg
