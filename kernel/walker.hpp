// Runs the parser over a part of the trie, to find the tokens that a term allows.
#pragma once

#include <vector>

#include "engine.hpp"
#include "frontier.hpp"
#include "guide.hpp"
#include "token_set.hpp"

namespace cfg {

class Walker {
 public:
  Walker(Engine& engine, const Trie& trie, Frontiers& frontiers, size_t words);

  // Three ways to walk. The last two go over the whole trie.
  void walk(const Frontier& frontier, Term* term);
  Guide survey(Term* term);
  void walk_beside(const Guide& guide, Term* term);

  // The tokens whose unread end is the start of a sentence of the term, in the last walk.
  TokenSet accepted_tokens();

  // Its nodes right after a whole sentence, with other tokens below.
  const std::vector<uint32_t>& exits() const { return exits_; }

  size_t visited() const { return visited_; }
  bool found_the_same_as(const Guide& guide) const {
    return runs_ == guide.runs && exits_ == guide.exits;
  }

 private:
  enum class Mode { plain, survey, guided };

  struct Level {
    Term* state;
    Term* guide_state;
    uint32_t node;
  };

  template <Mode mode>
  void walk_all(const Frontier& frontier, Term* term, const Guide* guide);
  template <Mode mode>
  void walk_subtree(uint32_t top, Term* term, const Guide* guide);

  void accept(uint32_t begin, uint32_t end);
  bool accepts_all(const Guide& guide, uint32_t node);
  void copy_subtree(const Guide& guide, uint32_t node);

  const Tuning& tuning_;
  Meter& meter_;
  Parser& parser_;
  const Trie& trie_;
  Frontiers& frontiers_;
  List<uint32_t> all_tokens_;  // a bitmask
  std::vector<Level> path_;    // by depth

  size_t visited_ = 0;
  uint32_t longest_way_ = 0;
  std::vector<uint32_t> exits_;
  std::vector<Run> runs_;  // of accepted nodes
  size_t guide_run_ = 0;   // the guide's first that is not yet passed
  size_t guide_exit_ = 0;
};

}  // namespace cfg
