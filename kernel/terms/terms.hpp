// Constructors of terms. They simplify, so that equal states are usually the same pointer, and so
// that a term with no sentence is always `nothing`: that is why no state is a dead end.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/utf8.hpp"
#include "terms/store.hpp"

namespace cfg {

class Terms {
 public:
  explicit Terms(Store& store);

  Term* nothing() const { return nothing_.get(); }
  Term* empty() const { return empty_.get(); }

  Term* bytes(const ByteSet& set);
  Term* literal(std::string_view text);
  Term* encodings(const utf8::Ranges& ranges, const ByteSet& usable);
  Term* character(Term* encodings);
  Term* token(uint32_t reference);
  Term* concat(Term* left, Term* right);
  Term* choice(std::span<Term* const> options);
  Term* choice(Term* a, Term* b);
  Term* repeat(Term* body, uint32_t min, uint32_t max);
  Term* nonempty(Term* term);
  Term* mid_character(Term* term, uint8_t utf8_state);

  // An intersection or a difference. It may have no sentence, so only `BooleanOps` calls this.
  Term* boolean_op(Kind kind, Term* left, Term* right);

  struct AutomatonState {
    uint32_t min, max, depth;
    ByteSet first;
    uint32_t shortest;
  };
  Term* automaton(std::shared_ptr<const LazyAutomaton> automaton, const AutomatonState& state);

  // What is left of a repeat after one round.
  Term* after_one_iteration(const Term* repeat);

  // A recursive rule, whose body the caller sets later. Until then it is unsettled, as is every
  // term that it leads.
  Term* call(uint32_t shortest);

  // The unsettled terms, oldest first. The caller settles them, leading parts first.
  std::vector<Term*> take_unfinalized() { return std::exchange(unfinalized_, {}); }
  static void finalize(Term* term);

 private:
  Term* make(Kind kind, Term* left = nullptr, Term* right = nullptr, uint32_t min = 0,
             uint32_t max = 0);
  Term* make(Term& draft);

  Store& store_;
  std::vector<Term*> unfinalized_;
  List<Term*> spare_options_;  // saves an allocation when a choice is already known
  Pin nothing_;
  Pin empty_;
  Pin non_ascii_;
};

}  // namespace cfg
