// The dead-end checker decides whether some sequence of a vocabulary's tokens completes a state.
//
// Usually that is guaranteed once the grammar is restricted to the vocabulary's alphabet. It is not
// when a character occurs only inside longer tokens, as the space does in WordPiece, or when a
// token reference ends inside a character.
//
// The texts that tokens can write form a regular language, for which the checker builds an NFA. The
// question is then whether the intersection of that language with the state is empty (Bar-Hillel,
// Perles and Shamir, 1961). It is answered on demand by tabling: a `Goal` collects the NFA states
// that the sentences of one term can lead to from one NFA state. Goals pass their results to each
// other through an agenda, until a fixed point is reached.
#pragma once

#include <deque>

#include "matcher/token_reference.hpp"

namespace cfg {

class DeadEndChecker : Cache {
 public:
  DeadEndChecker(Engine& engine, std::vector<std::string_view> tokens,
                 std::vector<TokenReference>& references);

  bool can_finish(Term* state, uint8_t utf8_state = utf8::boundary);

  // Overwrites `mask` with the tokens of `trie` after which `state` can still be completed.
  void fill(Term* state, const Trie& trie, Bitmask mask, size_t words);

 private:
  // The first `utf8::state_count` NFA states lie between tokens, and are numbered as UTF-8 states.
  // The others lie inside a token.
  using NfaState = uint32_t;
  struct Edge {
    uint8_t byte;
    NfaState target;
  };

  struct Goal;
  // A Consumer is a goal's subscription to the ends of another goal.
  struct Consumer {
    Term* then;  // if not null, this term is read from each end before `goal` receives it
    Goal* goal;
  };
  // A Goal collects in `ends` the NFA states that a sentence of `term` can lead to from `from`.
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
  List<Term*> ways_through(Term* term);
  Term* shortest_text(Term* term);
  void add_consumer(Term* term, NfaState from, Consumer consumer);
  void add_end(Goal* goal, NfaState end);
  void drop() override;

  Engine& engine_;
  std::vector<TokenReference>& references_;
  std::vector<std::vector<Edge>> edges_;  // indexed by NFA state
  ByteSet single_bytes_;

  std::deque<Goal> goals_;
  Map<std::pair<Term*, NfaState>, Goal*> known_goals_;
  std::vector<Goal*> unexpanded_;
  // The ends that have not been delivered to a consumer yet.
  std::vector<std::pair<Consumer, NfaState>> agenda_;
  Map<std::pair<Term*, const Trie*>, TokenSet> known_masks_;
};

}  // namespace cfg
