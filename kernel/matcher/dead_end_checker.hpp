// Decides whether the tokens of a vocabulary can finish a state.
//
// Usually cutting a grammar down to the vocabulary's alphabet settles that. It does not when a
// character occurs only inside longer tokens, as the space does in WordPiece, or when a token
// reference stops inside a character. What the tokens can write is a regular language, so this is
// the emptiness of its intersection with the state (Bar-Hillel, Perles and Shamir, 1961), worked
// out on demand.
#pragma once

#include <deque>

#include "matcher/token_reference.hpp"

namespace cfg {

class DeadEndChecker : Cache {
 public:
  DeadEndChecker(Engine& engine, std::vector<std::string_view> tokens,
                 std::vector<TokenReference>& references);

  bool can_finish(Term* state, uint8_t utf8_state = utf8::boundary);

  // Overwrites `mask` with the tokens of `trie` after which `state` can be finished.
  void fill(Term* state, const Trie& trie, Bitmask mask, size_t words);

 private:
  // A place is a state of the automaton of what tokens can write. The first are the UTF-8 states
  // between tokens; the others lie inside a token.
  using NfaState = uint32_t;
  struct Edge {
    uint8_t byte;
    NfaState target;
  };

  struct Goal;
  struct Consumer {
    Term* then;  // is read from each end before `goal` hears of it
    Goal* goal;
  };
  // Where the sentences of `term` can lead from `from`.
  struct Goal {
    Term* term;
    NfaState from;
    List<NfaState> ends;
    List<Consumer> consumers;
  };

  bool can_tokenize(std::string_view text) const;
  void add_token(std::string_view token);

  Goal* goal(Term* term, NfaState from);
  void expand(Goal* goal);
  void add_consumer(Term* term, NfaState from, Consumer consumer);
  void add_end(Goal* goal, NfaState end);
  void drop() override;

  Engine& engine_;
  std::vector<TokenReference>& references_;
  std::vector<std::vector<Edge>> edges_;  // by place
  ByteSet single_bytes_;

  std::deque<Goal> goals_;
  Map<std::pair<Term*, NfaState>, Goal*> known_goals_;
  std::vector<Goal*> unexpanded_;
  std::vector<std::pair<Consumer, NfaState>> agenda_;
  Map<std::pair<Term*, const Trie*>, TokenSet> known_masks_;
};

}  // namespace cfg
