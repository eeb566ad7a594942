// Terms provides the smart constructors of terms. They simplify their results, so that equivalent
// states are usually the same pointer, and so that the empty language is always `nothing`. Any
// other state can therefore be completed: the parser has no dead ends.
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
  // Matches the UTF-8 encodings of `ranges` that consist only of `usable` bytes.
  Term* encodings(const utf8::Ranges& ranges, const ByteSet& usable);
  Term* character(Term* encodings);
  Term* token(uint32_t reference);
  Term* concat(Term* left, Term* right);
  Term* choice(std::span<Term* const> options);
  Term* choice(Term* a, Term* b);
  Term* repeat(Term* body, uint32_t min, uint32_t max);
  Term* nonempty(Term* term);
  Term* mid_character(Term* term, uint8_t utf8_state);

  // Builds an intersection or a difference without checking its emptiness. Only `BooleanOps` may
  // call this.
  Term* boolean_op(Kind kind, Term* left, Term* right);

  struct AutomatonState {
    uint32_t min, max, depth;
    ByteSet first;
    uint32_t shortest;
  };
  Term* automaton(std::shared_ptr<const LazyAutomaton> automaton, const AutomatonState& state);

  // These are for parametric terms. A draft has its content, `first` and `shortest` set.
  Term* table(std::shared_ptr<const MemberTable> table, List<Term*> parts);
  Term* holder(std::shared_ptr<ParametricRules> rules, List<Term*> parts);
  Term* parametric(Term& draft) { return make(draft); }

  // Returns what remains of a repetition after one iteration: x{a,b} becomes x{a-1,b-1}.
  Term* after_one_iteration(const Term* repeat);

  // Creates a recursive rule, whose body the caller sets later. Until then neither it nor any term
  // that has it as a leading part can be finalized.
  Term* call(uint32_t shortest);

  // Returns the terms that are not finalized, oldest first. The caller must finalize each of them
  // after its leading parts.
  std::vector<Term*> take_unfinalized() { return std::exchange(unfinalized_, {}); }
  // Computes the fields that depend on a term's leading parts, such as `first` and `rank`.
  static void finalize(Term* term);

 private:
  Term* make(Kind kind, Term* left = nullptr, Term* right = nullptr, uint32_t min = 0,
             uint32_t max = 0);
  Term* make(Term& draft);

  Store& store_;
  std::vector<Term*> unfinalized_;
  List<Term*> spare_options_;  // a scratch buffer for `choice`
  Pin nothing_;
  Pin empty_;
  Pin non_ascii_;
};

}  // namespace cfg
