// The masker computes the set of text tokens that a parser state allows.
//
// It divides the work by stack frame. Running one frame over a frontier gives a `Split`:
//
// - Context-independent tokens end within the frame, so they are allowed whatever follows it.
// - Context-dependent tokens complete the frame and have bytes left over. Their unread suffixes
//   form new frontiers, which the rest of the stack must accept.
//
// All other tokens are rejected. A split depends on its context only through its `FollowBytes`, so
// it is memoized once for all stacks and all grammars. The mask of a new state is then a chain of
// lookups down its stack, which stops when no token has unread bytes. docs/architecture.md works
// through an example.
//
// In a highly ambiguous grammar the number of frontiers explodes. Splitting is therefore allowed
// only about the time of one walk over the whole trie, after which the masker falls back to that
// walk.
#pragma once

#include <optional>
#include <vector>

#include "masks/split_cache.hpp"

namespace cfg {

// Backoff applies exponential backoff to splitting, for a grammar in which it keeps exceeding its
// allowance of work.
class Backoff {
 public:
  bool should_try() {
    if (pause_ == 0) return true;
    --pause_;
    return false;
  }

  void record(bool succeeded) {
    failures_ = succeeded ? failures_ / 2 : std::min(failures_ + 1, 12u);
    pause_ = succeeded ? 0 : (1u << failures_) / 8;
  }

  // The allowance grows with the moving average of the work that a full walk takes.
  void record_walk(uint64_t work) { walk_work_ = (3 * walk_work_ + work) / 4; }
  uint64_t allowance(uint64_t least) const { return least ? std::max(least, 2 * walk_work_) : 0; }

 private:
  uint64_t walk_work_ = 0;
  uint32_t failures_ = 0;
  uint32_t pause_ = 0;
};

// A Masker computes the masks of one trie in one engine.
class Masker {
 public:
  Masker(Engine& engine, const Trie& trie, size_t words);

  const Trie& trie() const { return trie_; }

  // Overwrites `mask` with the text tokens that `state` allows. Returns their `Split::peak`.
  uint32_t fill(Term* state, Bitmask mask, Backoff& backoff);

  // Returns `frame` without its upper repetition bound, if one token followed by the shortest
  // completion cannot reach that bound. Otherwise returns `frame`.
  Term* widen_frame(Term* frame);

 private:
  Split allowed_sets(Term* state, Backoff& backoff);

  // `split` is the memoized entry point, and either walks the term or calls `split_by_structure`.
  // Both return no result once the allowance for the current mask is used up.
  const Split* split(Task task, int depth);
  std::optional<Split> split_by_structure(Task task, int depth);

  FollowBytes follow_bytes_of(const Term* head, const Term* tail, FollowBytes outer) const;
  Split walk(Task task);
  Split walk_against_baseline(Term* baseline_term, Task task);
  const Baseline& baseline_for(Term* term, FollowBytes follow_bytes);
  Split split_of_last_walk();
  List<const Frontier*> exits_of_last_walk();
  Term* widen_bounds(Term* term);
  bool widening_shortens(const Term* term) const;
  void reuse(Split& split);

  Engine& engine_;
  const Trie& trie_;
  const size_t words_;
  SplitCache cache_;
  Walker walker_;
  uint64_t work_ = 0;  // the work on the current mask, in trie node visits
  uint64_t allowance_ = 0;
};

}  // namespace cfg
