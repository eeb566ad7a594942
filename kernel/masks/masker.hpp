// The masker computes the set of text tokens that a parser state allows.
//
// It divides the work by stack frame. Running one frame over a frontier gives a `Split`:
//
// - Context-independent tokens end within the frame, so they are allowed whatever follows it.
// - Context-dependent tokens complete the frame and have bytes left over. Their unread suffixes
//   form new frontiers, which the rest of the stack must accept.
//
// All other tokens are rejected. A split depends on its context only through the `FollowByte`, so
// it is memoized once for all stacks and all grammars. The mask of a new state is then a chain of
// lookups down its stack, which stops when no token has unread bytes. docs/architecture.md works
// through an example.
//
// In a highly ambiguous grammar the number of frontiers explodes. Splitting is therefore allowed
// only about the time of one walk over the whole trie, after which the masker falls back to that
// walk.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/token_set.hpp"
#include "masks/walker.hpp"
#include "terms/engine.hpp"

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

// A Masker holds the trie of one vocabulary and the masks and splits that are memoized for it.
class Masker : Cache {
 public:
  Masker(Engine& engine, std::vector<Trie::Entry> tokens, size_t words);

  const Trie& trie() const { return trie_; }

  // Overwrites `mask` with the text tokens that `state` allows. Returns their `Split::peak`.
  uint32_t fill(Term* state, Bitmask mask, Backoff& backoff);

  // Returns `frame` without its upper repetition bound, if one token followed by the shortest
  // completion cannot reach that bound. Otherwise returns `frame`.
  Term* widen_frame(Term* frame);

 private:
  // A Split is the result of running a term over a frontier. It covers only non-empty sentences: if
  // the term is nullable, the caller must also pass the frontier on to what follows.
  struct Split {
    List<const TokenSet*> context_independent;
    List<const Frontier*> context_dependent;
    // After a context-independent token, the rest of the term needs at most this many bytes. It is
    // `unbounded` if that is not known.
    uint32_t peak = 0;
  };
  // A Task is the input of a split, and its cache key.
  struct Task {
    const Frontier* frontier;
    Term* term;
    FollowByte follow_byte;

    bool operator==(const Task&) const = default;
    size_t hash() const { return mix(mix(follow_byte.value_or(0), frontier), term); }
  };

  Split allowed_sets(Term* state, Backoff& backoff);

  // `split` is the memoized entry point, and either walks the term or calls `split_by_structure`.
  // Both return no result once the allowance for the current mask is used up.
  const Split* split(Task task, int depth);
  std::optional<Split> split_by_structure(Task task, int depth);

  FollowByte follow_byte_of(const Term* head, const Term* tail, FollowByte outer) const;
  Split walk(Task task);
  Split walk_against_baseline(Term* baseline_term, Task task);
  const std::pair<BaselineMask, Split>& baseline_for(Term* term, FollowByte follow_byte);
  Split split_of_last_walk();
  List<const Frontier*> exits_of_last_walk();
  Term* widen_bounds(Term* term);
  bool widening_shortens(const Term* term) const;
  void compact(List<const TokenSet*>& sets);
  const TokenSet* keep(TokenSet set);
  void drop() override;

  Engine& engine_;
  const Trie trie_;
  const size_t words_;
  Frontiers frontiers_;
  Walker walker_;
  uint64_t work_ = 0;  // the work on the current mask, in trie node visits
  uint64_t allowance_ = 0;

  std::deque<TokenSet> sets_;
  std::deque<Split> splits_;
  Map<Task, const Split*> known_splits_;
  Map<Task, std::pair<BaselineMask, Split>> baselines_;
  Map<Term*, Split> known_masks_;
};

}  // namespace cfg
