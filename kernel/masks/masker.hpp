// Finds the tokens that a state allows as text.
//
// A term splits a frontier into the tokens that end inside the term, and the frontiers of those
// that run past its end. A split knows nothing of what follows the term but its `FollowByte`, so it
// is memoised once for all contexts and grammars. The mask of a new state is then a chain of
// lookups down its stack, until no token is left unread.
//
// In a very ambiguous grammar the frontiers multiply. So splitting may only take about as long as
// one walk over the whole trie, and then gives way to that walk.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/token_set.hpp"
#include "masks/walker.hpp"
#include "terms/engine.hpp"

namespace cfg {

// Spaces out the attempts to split, in a grammar where they keep failing.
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

  // Where a whole walk is slow, an attempt deserves more time.
  void record_walk(uint64_t work) { walk_work_ = (3 * walk_work_ + work) / 4; }
  uint64_t allowance(uint64_t least) const { return least ? std::max(least, 2 * walk_work_) : 0; }

 private:
  uint64_t walk_work_ = 0;
  uint32_t failures_ = 0;
  uint32_t pause_ = 0;
};

class Masker : Cache {
 public:
  Masker(Engine& engine, std::vector<Trie::Entry> tokens, size_t words);

  const Trie& trie() const { return trie_; }

  // Overwrites `mask`.
  void fill(Term* state, Bitmask mask, Backoff& backoff);

  // `frame` without its upper count, if one token and the shortest way on cannot reach that.
  Term* widen_frame(Term* frame);

 private:
  // Only sentences that are not empty count: the caller sees to a nullable term.
  struct Split {
    List<const TokenSet*> context_independent;
    List<const Frontier*> context_dependent;
  };
  struct Task {
    const Frontier* frontier;
    Term* term;
    FollowByte follow_byte;

    bool operator==(const Task&) const = default;
    size_t hash() const { return mix(mix(follow_byte.value_or(0), frontier), term); }
  };

  List<const TokenSet*> allowed_sets(Term* state, Backoff& backoff);

  // These two give nothing once the work for this mask is spent.
  const Split* split(Task task, int depth);
  std::optional<Split> split_by_structure(Task task, int depth);

  FollowByte follow_byte_of(const Term* head, const Term* tail, FollowByte outer) const;
  Split walk(Task task);
  Split walk_against_baseline(Term* baseline_term, Task task);
  const std::pair<BaselineMask, Split>& baseline_for(Term* term, FollowByte follow_byte);
  Split split_of_last_walk();
  List<const Frontier*> exits_of_last_walk();
  Term* widen_bounds(Term* term);
  void compact(List<const TokenSet*>& sets);
  const TokenSet* keep(TokenSet set);
  void drop() override;

  Engine& engine_;
  const Trie trie_;
  const size_t words_;
  Frontiers frontiers_;
  Walker walker_;
  uint64_t work_ = 0;  // for the current mask, in the time of one trie node
  uint64_t allowance_ = 0;

  std::deque<TokenSet> sets_;
  std::deque<Split> splits_;
  Map<Task, const Split*> known_splits_;
  Map<Task, std::pair<BaselineMask, Split>> baselines_;
  Map<Term*, List<const TokenSet*>> known_masks_;
};

}  // namespace cfg
