// Runs the parser over a part of the trie. It is the one place where tokens meet terms.
#pragma once

#include <vector>

#include "engine.hpp"
#include "frontier.hpp"
#include "token_set.hpp"

namespace cfg {

class Walker {
 public:
  struct Result {
    TokenSet tokens;              // those whose unread end is the start of a sentence of the term
    std::vector<uint32_t> exits;  // nodes right after a whole sentence, with other tokens below
    size_t visited;
  };

  Walker(Engine& engine, const Trie& trie, const Frontiers& frontiers, size_t words);

  Result walk(const Frontier& frontier, Term* term);

 private:
  struct Level {
    Term* state;
    uint32_t node;
  };

  void walk_subtree(uint32_t top, Term* term);
  void accept(uint32_t begin, uint32_t end);
  TokenSet accepted_tokens();

  Meter& meter_;
  Parser& parser_;
  const Trie& trie_;
  const Frontiers& frontiers_;
  std::vector<uint32_t> all_tokens_;  // a bitmask
  std::vector<Level> path_;           // by depth
  size_t visited_ = 0;
  std::vector<uint32_t> exits_;
  std::vector<std::pair<uint32_t, uint32_t>> runs_;  // of accepted nodes
};

}  // namespace cfg
