// The walker runs the parser depth-first over subtrees of the token trie, to find the tokens that a
// term allows. It skips a subtree as soon as it can reject or accept all of it.
//
// A walk has two results. The accepted tokens are those whose unread suffix is a viable prefix of
// the term. The exits are the trie nodes at which other tokens go on after a complete sentence of
// the term. The masker uses them as its context-independent and context-dependent tokens.
#pragma once

#include <vector>

#include "base/token_set.hpp"
#include "masks/baseline_mask.hpp"
#include "masks/frontier.hpp"
#include "terms/engine.hpp"
#include "terms/lazy_automaton.hpp"

namespace cfg {

// FollowBytes are the only bytes that can follow a term, such as the closing quote after the
// contents of a string. If they are known, exits that start with any other byte are dropped. There
// may be two, since a character in a JSON string can also be written as an escape.
struct FollowBytes {
  bool are_known = false;
  uint8_t lowest = 0, highest = 0;

  bool admit(uint8_t byte) const { return !are_known || byte == lowest || byte == highest; }
  bool operator==(const FollowBytes&) const = default;
};

// Returns an upper bound on the bytes that complete `term` after any token below `node`, if a
// repetition at the head of `term` accepts all of those tokens. Otherwise returns `unbounded`.
uint32_t length_after_loop(Term* const& term, const Trie::Node& node);

class Walker {
 public:
  Walker(Engine& engine, const Trie& trie, size_t words);

  // Walks `term` over `frontier`. The results stay valid until the next walk.
  void walk(const Frontier& frontier, Term* term, FollowBytes follow_bytes);
  // The same, but it also returns a bound on the bytes that complete the term after any token.
  uint32_t walk_and_measure(const Frontier& frontier, Term* term, FollowBytes follow_bytes);
  // If `term` is the state of a sorted list, walks its strings, which makes no terms. Otherwise
  // returns false.
  bool walk_list(const Frontier& frontier, const Term* term, FollowBytes follow_bytes);
  // Walks `term` over the whole trie, and records the walk as a baseline.
  BaselineMask walk_baseline(const Frontier& whole, Term* term, FollowBytes follow_bytes);

  // Returns the accepted tokens, after any of these walks.
  TokenSet accepted_tokens() const;

  // Walks `term` only where it can differ from `baseline`. Its language must be a subset of the
  // baseline's, and `follow_bytes` must be those that the baseline was recorded with.
  void walk_against_baseline(const BaselineMask& baseline, const Frontier& whole, Term* term,
                             FollowBytes follow_bytes);

  // After `walk_against_baseline`, `rejects_more` says whether the term may reject tokens that the
  // baseline accepts, and `forbid_rejected` clears those tokens in `mask`.
  bool rejects_more() const { return !ranges_.empty() || !too_long_.empty(); }
  void forbid_rejected(Bitmask mask) const;

  // Returns the exits: the nodes that directly follow a complete sentence of the term, and whose
  // subtree has tokens that the term does not accept.
  const std::vector<uint32_t>& exits() const { return exits_; }

  // After `walk_against_baseline`, a bound on the bytes that complete the term after any token.
  uint32_t max_completion() const { return max_completion_; }

  size_t visited() const { return visited_; }

 private:
  struct Level {
    Term* state;           // the state after the byte of `node`
    Term* baseline_state;  // the baseline's state after the same bytes
    uint32_t node;
    CharClasses classes;  // the classes of the bytes on the path
  };
  class Path;

  // A Prefix is the first `length` bytes of all `strings`, which lead to `node`.
  struct Prefix {
    uint32_t node, length;
    SortedStrings::Range strings;
  };

  void begin(FollowBytes follow_bytes);
  template <bool measures>
  void walk_frontier(const Frontier& frontier, Term* term);
  template <bool measures>
  void walk_subtree(uint32_t top, Term* term);
  bool measure_loop(Term* state, const Trie::Node& node);
  CharClasses counted_classes(const BaselineMask& baseline, const Term* term);
  void compare_subtree(const BaselineMask& baseline, uint32_t top, Term* term);
  void add_range(uint32_t begin, uint32_t end);

  const Tuning& tuning_;
  WorkMeter& meter_;
  Parser& parser_;
  const Trie& trie_;
  List<uint32_t> all_tokens_;                       // a bitmask of all tokens in the trie
  std::vector<Level> levels_;                       // the current path, indexed by depth
  std::vector<Prefix> prefixes_, longer_prefixes_;  // two levels of `walk_list`

  FollowBytes follow_bytes_;
  size_t visited_ = 0;
  uint32_t max_completion_ = 0;
  std::vector<uint32_t> exits_;
  // The accepted nodes, or after `walk_against_baseline` the rejected ones.
  std::vector<NodeRange> ranges_;
  std::span<const uint32_t> baseline_exits_;  // those that the walk has not passed yet

  // Tokens that consist only of the `counted_` classes are not walked against a baseline. They are
  // rejected exactly if they have more characters than the counter allows.
  CharClasses counted_ = 0;
  std::span<const Trie::TokenSummary> too_long_;
};

}  // namespace cfg
