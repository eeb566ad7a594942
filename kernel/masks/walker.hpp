// Runs the parser over a part of the trie, to find the tokens that a term allows.
#pragma once

#include <optional>
#include <vector>

#include "base/token_set.hpp"
#include "masks/frontier.hpp"
#include "masks/guide.hpp"
#include "terms/engine.hpp"

namespace cfg {

// The only byte that can follow a term, such as the quote after the inside of a string. Where it
// is known, few of the places at which the term can end need to be kept.
using Closer = std::optional<uint8_t>;

class Walker {
 public:
  Walker(Engine& engine, const Trie& trie, size_t words);

  void walk(const Frontier& frontier, Term* term, Closer closer);
  Guide survey(const Frontier& whole, Term* term, Closer closer);

  // After these two: the tokens whose unread end is the start of a sentence of the term.
  TokenSet accepted_tokens() const;

  // `term` has no sentence that the guide's lacks, and the closer is the guide's.
  void walk_beside(const Guide& guide, const Frontier& whole, Term* term, Closer closer);

  // After that: whether the guide accepts tokens that the term does not, and taking them out.
  bool lost_tokens() const { return !runs_.empty() || !too_long_.empty(); }
  void forbid_lost(Bitmask mask) const;

  // The nodes right after a whole sentence, with tokens below that the term does not accept.
  const std::vector<uint32_t>& exits() const { return exits_; }

  size_t visited() const { return visited_; }

 private:
  struct Level {
    Term* state;      // after the byte of `node`
    Term* own_state;  // the guide's
    uint32_t node;
    Classes classes;  // of the bytes so far
  };
  class Path;

  void begin(Closer closer);
  template <bool surveys>
  void walk_frontier(const Frontier& frontier, Term* term);
  template <bool surveys>
  void walk_subtree(uint32_t top, Term* term);
  Classes counted_classes(const Guide& guide, const Term* term);
  void compare_subtree(const Guide& guide, uint32_t top, Term* term);
  void add_run(uint32_t begin, uint32_t end);

  const Tuning& tuning_;
  Meter& meter_;
  Parser& parser_;
  const Trie& trie_;
  List<uint32_t> all_tokens_;  // a bitmask
  std::vector<Level> levels_;  // by depth

  Closer closer_;
  size_t visited_ = 0;
  uint32_t longest_way_ = 0;
  std::vector<uint32_t> exits_;
  std::vector<Run> runs_;
  std::span<const uint32_t> guides_exits_;  // that the walk has not passed

  // Tokens made of these classes are not walked: those that are too long are struck out.
  Classes counted_ = 0;
  std::span<const Trie::Spelling> too_long_;
};

}  // namespace cfg
