// Finds the tokens that a state allows as text.
//
// A term splits a frontier into the tokens that end inside the term, and the frontiers of those
// that run past its end. A split knows nothing of what follows the term but its `Closer`, so it is
// memoised once for all contexts and grammars. The mask of a new state is then a chain of lookups
// down its stack, until no token is left unread.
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
  Term* without_far_count(Term* frame);

 private:
  // Only sentences that are not empty count: the caller sees to a nullable term.
  struct Split {
    List<const TokenSet*> inside;
    List<const Frontier*> rests;
  };
  struct Task {
    const Frontier* frontier;
    Term* term;
    Closer closer;

    bool operator==(const Task&) const = default;
    size_t hash() const { return mix(mix(closer.value_or(0), frontier), term); }
  };

  List<const TokenSet*> allowed_sets(Term* state, Backoff& backoff);

  // These two give nothing once the work for this mask is spent.
  const Split* split(Task task, int depth);
  std::optional<Split> follow(Task task, int depth);

  Closer closer_of(const Term* head, const Term* tail, Closer outer) const;
  Split walk(Task task);
  Split walk_beside(Term* guides_term, Task task);
  const std::pair<Guide, Split>& guide_of(Term* term, Closer closer);
  Split last_walk();
  List<const Frontier*> last_exits();
  Term* within_reach(Term* term);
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
  Map<Task, std::pair<Guide, Split>> guides_;
  Map<Term*, List<const TokenSet*>> known_masks_;
};

}  // namespace cfg
