// Runs the parser over a part of the trie, to find the tokens that a term allows.
#pragma once

#include <optional>
#include <vector>

#include "base/token_set.hpp"
#include "masks/baseline_mask.hpp"
#include "masks/frontier.hpp"
#include "terms/engine.hpp"

namespace cfg {

// The only byte that can follow a term, such as the quote after the inside of a string. Where it
// is known, few of the places at which the term can end need to be kept.
using FollowByte = std::optional<uint8_t>;

class Walker {
 public:
  Walker(Engine& engine, const Trie& trie, size_t words);

  void walk(const Frontier& frontier, Term* term, FollowByte follow_byte);
  BaselineMask walk_baseline(const Frontier& whole, Term* term, FollowByte follow_byte);

  // After these two: the tokens whose unread end is the start of a sentence of the term.
  TokenSet accepted_tokens() const;

  // `term` has no sentence that the guide's lacks, and the closer is the guide's.
  void walk_against_baseline(const BaselineMask& baseline, const Frontier& whole, Term* term,
                             FollowByte follow_byte);

  // After that: whether the guide accepts tokens that the term does not, and taking them out.
  bool rejects_more() const { return !ranges_.empty() || !too_long_.empty(); }
  void forbid_rejected(Bitmask mask) const;

  // The nodes right after a whole sentence, with tokens below that the term does not accept.
  const std::vector<uint32_t>& exits() const { return exits_; }

  size_t visited() const { return visited_; }

 private:
  struct Level {
    Term* state;           // after the byte of `node`
    Term* baseline_state;  // the guide's
    uint32_t node;
    CharClasses classes;  // of the bytes so far
  };
  class Path;

  void begin(FollowByte follow_byte);
  template <bool for_baseline>
  void walk_frontier(const Frontier& frontier, Term* term);
  template <bool for_baseline>
  void walk_subtree(uint32_t top, Term* term);
  CharClasses counted_classes(const BaselineMask& baseline, const Term* term);
  void compare_subtree(const BaselineMask& baseline, uint32_t top, Term* term);
  void add_range(uint32_t begin, uint32_t end);

  const Tuning& tuning_;
  WorkMeter& meter_;
  Parser& parser_;
  const Trie& trie_;
  List<uint32_t> all_tokens_;  // a bitmask
  std::vector<Level> levels_;  // by depth

  FollowByte follow_byte_;
  size_t visited_ = 0;
  uint32_t max_completion_ = 0;
  std::vector<uint32_t> exits_;
  std::vector<NodeRange> ranges_;
  std::span<const uint32_t> baseline_exits_;  // that the walk has not passed

  // Tokens made of these classes are not walked: those that are too long are struck out.
  CharClasses counted_ = 0;
  std::span<const Trie::TokenSummary> too_long_;
};

}  // namespace cfg
