// Counts the tokens that finish a state.
//
// The least count would take a search of the grammar times the vocabulary. This one is the fewest
// tokens that spell one sentence, the first of the shortest. It depends on the state alone, and
// some token always lowers it, so a sequence whose count fits its budget never gets stuck.
#pragma once

#include <vector>

#include "matcher/language.hpp"

namespace cfg {

class CompletionCounter : Cache {
 public:
  explicit CompletionCounter(Language& language);

  // For a state that the vocabulary can finish.
  uint32_t count(State state);

  // The best count that looking one token ahead can give.
  uint32_t count_with_lookahead(State state);

 private:
  // `unbounded` if the tokens cannot spell that sentence.
  uint32_t count_shortest(State start);
  uint32_t count_by_search(State start);

  std::vector<State> successors_on_shortest(State state);
  std::vector<State> successors(State state);
  int next_byte(Term* term);
  const std::vector<uint32_t>& tokens_by_length(const Trie& trie, CharClasses classes);
  void drop() override;

  Language& language_;
  Map<State, uint32_t> shortest_counts_;
  Map<State, uint32_t> searched_counts_;
  Map<Term*, int> next_bytes_;
  Map<std::pair<const Trie*, CharClasses>, std::vector<uint32_t>> tokens_by_length_;
};

}  // namespace cfg
