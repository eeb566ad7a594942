// A Reach explores the states that texts of some character classes lead to, one more character at
// a time. Inside a string or a pattern there are only a few of them. If they all pass a test, that
// decides a whole subtree of the trie, with no walk through its tokens.
#pragma once

#include <span>

#include "terms/engine.hpp"

namespace cfg {

inline constexpr CharClasses lower_case = classes_in("az");
inline constexpr CharClasses alphanumeric = lower_case | classes_in("AZ09");
// The lead bytes that are left out are those of spaces and line breaks.
inline constexpr CharClasses word_like =
    alphanumeric | classes_in("_") | (non_ascii & ~classes_in("\xC2\xE1\xE2\xE3\xEF"));

// Returns characters that are known to lead from `state` to one and the same state.
CharClasses loop_classes(Engine& engine, Term* state);

// Successors memoizes the states after one character. It must not outlive the step.
class Successors {
 public:
  explicit Successors(Engine& engine) : engine_(engine) {}

  // `nothing` is one of them if some character is not allowed. The result is valid until the next
  // call.
  std::span<Term* const> of(Term* state, CharClasses classes);

 private:
  void add(Term* from, const ByteSet& bytes, std::span<const ByteSet> rest, List<Term*>& found);

  Engine& engine_;
  Map<std::pair<Term*, CharClasses>, List<Term*>> known_;
};

class Reach {
 public:
  Reach(Term* start, CharClasses classes) : classes_(classes), states_{start} {}

  CharClasses classes() const { return classes_; }

  // All the states after one to so many characters have passed the test.
  uint32_t length() const { return length_; }

  // Raises `length` to `wanted` if it can. It stops for good at a state that fails `test`, or where
  // there are so many states that a walk would be quicker.
  template <class Test>
  void extend(uint32_t wanted, Successors& successors, Test test) {
    while (length_ < wanted && !has_stopped_) {
      const size_t end = states_.size();
      for (; expanded_ < end; ++expanded_)
        for (Term* next : successors.of(states_[expanded_], classes_))
          if (std::find(states_.begin() + 1, states_.end(), next) == states_.end())
            states_.push_back(next);
      has_stopped_ = states_.size() > std::min(end + widest_level, most_states) ||
                     !std::all_of(states_.begin() + end, states_.end(), test);
      if (!has_stopped_) length_ = states_.size() == end ? unbounded : length_ + 1;
    }
  }

 private:
  static constexpr size_t widest_level = 8, most_states = 300;

  CharClasses classes_;
  List<Term*> states_;  // the start, and then each state after it, in breadth-first order
  size_t expanded_ = 0;
  uint32_t length_ = 0;
  bool has_stopped_ = false;
};

}  // namespace cfg
