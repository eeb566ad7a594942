// The reserve keeps tokens for the required values that are still to come.
//
// The token budget alone keeps room for the shortest completion. After a long text, a number could
// then have only one digit, and an enum only its shortest value. So the reserve narrows the mask
// further, by what each token does:
//
// | A token that             | is allowed                                                        |
// |--------------------------|-------------------------------------------------------------------|
// | nears the end            | always, so that no mask is empty                                  |
// | opens an optional part   | if all pending values still have room, those of that part too     |
// | continues free text      | if the later values have room, each for as much as this text has  |
// | is blank                 | if the longest alternative of each pending finite choice has room |
// | continues another value  | until it is longer than an ordinary number; then like free text   |
//
// The first member of a container that no required value follows needs one token for each text.
//
// The rule for free text is max-min fairness. Under a limit that is too tight for all values, the
// first string and the later ones get equal shares.
#pragma once

#include "matcher/pending_values.hpp"
#include "matcher/token_budget.hpp"

namespace cfg {

// Runs is what the reserve needs to know about the tokens so far. Each number counts tokens.
struct Runs {
  uint8_t value = 0;   // since the text last neared its end; this is the length of the last value
  uint8_t blanks = 0;  // the blank ones at the end
  uint8_t widest = 0;  // the most blank ones in a row, which shows the model's layout
  bool in_number = false;  // whether the last byte may be part of one

  // Returns the runs after a token with these bytes, which leads `from` one term `to` another.
  Runs after(const Term* from, std::string_view bytes, const Term* to) const;
};

// A Position is where a sequence stands before its next token.
struct Position {
  State state;
  Runs runs;
  uint32_t left;  // the tokens that are left after the next one
};

class Reserve : Cache {
 public:
  Reserve(Language& language, TokenBudget& budget);

  // Whether the reserve allows a token with these bytes, which the token budget allows.
  bool allows(const Position& position, std::string_view bytes, State next);

  // Removes the tokens that it does not allow from `mask`, and returns whether there were any.
  // `peak` is the result of `Language::fill`, and `is_whole` says that the mask is not narrowed.
  bool narrow(const Position& position, uint32_t peak, Bitmask mask, bool is_whole);

 private:
  class Rules;

  // Returns the tokens to keep for these values, if no value or gap gets more than `share`.
  uint32_t tokens_for(const Pending& pending, Runs runs, uint32_t share = unbounded) const;
  // Returns the most that is kept after any token from this position.
  uint32_t most_kept(const Position& position);
  void drop() override;

  Language& language_;
  TokenBudget& budget_;
  const OrdinaryValues ordinary_;
  PendingValues pending_;
  // For a state and a layout, a number of tokens left with which no token is removed.
  Map<std::pair<Term*, uint32_t>, uint32_t> enough_;
};

}  // namespace cfg
