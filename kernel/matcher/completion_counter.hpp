// The completion counter gives an upper bound on the number of tokens that complete a state.
//
// The true minimum would need a search over the product of the grammar and the vocabulary. Instead,
// it picks one completion, the first of the shortest in bytes, and counts the fewest tokens that
// write it. It also tries a few detours, such as a longer value of an enum that is a single token.
// The count depends only on the state, and some allowed token always lowers it. A sequence whose
// count fits its token budget can therefore always be completed.
#pragma once

#include <vector>

#include "matcher/language.hpp"

namespace cfg {

class CompletionCounter : Cache {
 public:
  explicit CompletionCounter(Language& language);

  // Returns the count. The vocabulary must be able to complete `state`.
  uint32_t count(State state);

  // Returns the lowest count that can be reached by trying every allowed token first.
  uint32_t count_with_lookahead(State state);

  // Returns a number that is at least the count, if every byte is a token. It adds up counts for
  // the parts of `term`. That is much quicker in a container, where each set of free slots would
  // otherwise be counted anew.
  uint32_t sum_of_parts(Term* term, int depth = 0);

 private:
  uint32_t sum_of_members(Term* state, int depth);

  // Counts the tokens of the chosen shortest completion, or returns `unbounded` if it cannot be
  // tokenized. Detours can only lower the result.
  uint32_t count_shortest(State start, bool takes_detours = true);
  uint32_t count_by_search(State start);

  std::vector<State> successors_on_shortest(State state, bool takes_detours);
  std::vector<State> successors(State state);
  int next_byte(Term* term);
  const std::vector<uint32_t>& tokens_by_length(const Trie& trie, CharClasses classes);
  void offer(bool only_proven) override;
  void drop() override;

  Language& language_;
  Map<State, uint32_t> shortest_counts_;
  Map<State, uint32_t> counts_without_detours_;
  Map<State, uint32_t> searched_counts_;
  Map<Term*, uint32_t> sums_;
  Map<const MemberTable*, std::vector<uint32_t>> savings_;  // for each required slot
  Map<Term*, int> next_bytes_;
  Map<std::pair<const Trie*, CharClasses>, std::vector<uint32_t>> tokens_by_length_;
};

}  // namespace cfg
