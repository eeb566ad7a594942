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

class Speller : Cache {
 public:
  Speller(Engine& engine, std::vector<std::string_view> tokens,
          std::vector<TokenReference>& references);

  bool can_finish(Term* state, uint8_t utf8_state = utf8::boundary);

  // Overwrites `mask` with the tokens of `trie` after which `state` can be finished.
  void fill(Term* state, const Trie& trie, Bitmask mask, size_t words);

 private:
  // A place is a state of the automaton of what tokens can write. The first are the UTF-8 states
  // between tokens; the others lie inside a token.
  using Place = uint32_t;
  struct Edge {
    uint8_t byte;
    Place target;
  };

  struct Goal;
  struct Listener {
    Term* then;  // is read from each end before `goal` hears of it
    Goal* goal;
  };
  // Where the sentences of `term` can lead from `from`.
  struct Goal {
    Term* term;
    Place from;
    List<Place> ends;
    List<Listener> listeners;
  };

  bool can_write(std::string_view text) const;
  void add_token(std::string_view token);

  Goal* goal(Term* term, Place from);
  void open(Goal* goal);
  void listen(Term* term, Place from, Listener listener);
  void reach(Goal* goal, Place end);
  void drop() override;

  Engine& engine_;
  std::vector<TokenReference>& references_;
  std::vector<std::vector<Edge>> edges_;  // by place
  ByteSet single_bytes_;

  std::deque<Goal> goals_;
  Map<std::pair<Term*, Place>, Goal*> known_goals_;
  std::vector<Goal*> unopened_;
  std::vector<std::pair<Listener, Place>> news_;
  Map<std::pair<Term*, const Trie*>, TokenSet> known_masks_;
};

}  // namespace cfg
