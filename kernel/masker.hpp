// Finds the tokens that a state allows as text.
//
// A term splits a frontier into the tokens that end inside the term, and the frontiers of those
// that run past its end. A split does not depend on what follows the term, so it is memoised once
// for every context and every grammar. The mask of a new state is then a chain of lookups down its
// stack, until no token is left unread.
#pragma once

#include <deque>
#include <vector>

#include "engine.hpp"
#include "token_set.hpp"
#include "walker.hpp"

namespace cfg {

class Masker : Cache {
 public:
  Masker(Engine& engine, std::vector<Trie::Entry> tokens, size_t words);

  const Trie& trie() const { return trie_; }

  // Overwrites `mask`.
  void fill(Term* state, Bitmask mask);

 private:
  // Only sentences that are not empty count: the caller sees to a nullable term.
  struct Split {
    std::vector<const TokenSet*> inside;
    std::vector<const Frontier*> rests;
  };
  using Key = std::pair<const Frontier*, Term*>;

  const Split& split(const Frontier* frontier, Term* term, int depth);
  bool is_walked(const Frontier* frontier, const Term* term, int depth) const;
  Split walk(const Frontier* frontier, Term* term);
  Split follow(const Frontier* frontier, Term* term, int depth);
  Term* within_reach(Term* term);
  void compact(std::vector<const TokenSet*>& sets);
  void compact(std::vector<const Frontier*>& frontiers);
  const TokenSet* keep(TokenSet set);
  void drop() override;

  Engine& engine_;
  const Trie trie_;
  const size_t words_;
  Frontiers frontiers_;
  Walker walker_;
  size_t work_ = 0;  // for the current mask

  std::deque<TokenSet> sets_;
  std::deque<Split> splits_;
  Map<Key, const Split*> known_splits_;
  Map<Term*, std::vector<const TokenSet*>> known_masks_;
};

}  // namespace cfg
