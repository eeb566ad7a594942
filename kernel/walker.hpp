// Runs the parser over a part of the trie. It is the one place where tokens meet terms.
#pragma once

#include <vector>

#include "frontier.hpp"
#include "parser.hpp"

namespace cfg {

class Walker {
 public:
  struct Result {
    std::vector<uint32_t> tokens;  // those whose unread end is the start of a sentence of the term
    std::vector<uint32_t> exits;   // nodes right after a whole sentence, with other tokens below
  };

  Walker(Parser& parser, const Trie& trie, const Frontiers& frontiers)
      : parser_(parser), trie_(trie), frontiers_(frontiers), path_(trie.height() + 1) {}

  // The result lasts until the next walk.
  const Result& walk(const Frontier& frontier, Term* term);

 private:
  struct Level {
    Term* state;
    uint32_t node;
  };

  void walk_subtree(uint32_t top, Term* state);

  Parser& parser_;
  const Trie& trie_;
  const Frontiers& frontiers_;
  std::vector<Level> path_;  // by depth
  Result result_;
};

}  // namespace cfg
