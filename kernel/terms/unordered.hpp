// Unordered builds the terms for containers whose members may come in any order, but only once.
//
// Such a container has a state for each subset of its slots, so a state is a parametric term: it
// holds a `MemberTable` and the bits of the free slots, and its alternatives are made when they are
// read. It knows its first bytes and its shortest length without them. The literals that start the
// members are read as a trie, so a step makes terms only for the keys that it can reach.
//
// The keys of an open slot cannot be listed. Recording their bytes in the state would make each
// trie node a new state, so terms do not record them. Instead, a capture marks where a key has
// ended, and continues as if the open slot were used up. That is a subset of the truth, so masks
// and token budgets stay sound. A reader that has the text calls `reopen` at the capture, which
// gives the slot back without that key; see `Captures`.
//
// Where more keys must come, the shortest ones are split off from the open slot into spare slots.
// Whatever key the open slot then takes, it is not one of those, so the container can be finished.
#pragma once

#include <deque>
#include <map>

#include "terms/json_value.hpp"
#include "terms/member_table.hpp"
#include "terms/terms.hpp"

namespace cfg {

class Parser;

class Unordered : Cache {
 public:
  Unordered(Store& store, Terms& terms, Parser& parser)
      : Cache(store), terms_(terms), parser_(parser) {}

  // Returns the term for a whole container. Its opening, separator and closing must be finalized
  // and not nullable. The keys of its open slots must be complete if it has clauses or `min` > 1.
  Term* container(Layout layout);

  // Returns alternatives of a parametric term that have all of its sentences that start with one
  // of `bytes` or with a token reference.
  List<Term*> unfold(Term* term, const ByteSet& bytes);

  // Returns all the ways to write a key in a container with this layout.
  Spellings spellings(const Layout& layout, const std::string& key);

  // Returns what really follows a capture, given the key that ended there.
  Term* reopen(Term* capture, const Spellings& key);

  // Returns `term` with one choice left for the next required member of each compared object that
  // it begins with. This is a partial-order reduction for `BooleanOps`: a comparison ignores the
  // order of members, so its shortest sentence is as long as before.
  Term* reduce_orders(Term* term, int depth = 0);

 private:
  // An Expansion is what a state knows about its next member.
  struct Expansion {
    Progress progress;
    // For each entry, the least length of that member and all later ones, or `impossible`.
    std::vector<uint64_t> lengths;
    Term* members = nullptr;  // the next member and all that follows it
  };

  // The source and the key of each open or spare slot. The layouts of one container differ only in
  // these.
  using SlotKeys = std::vector<std::pair<uint32_t, Term*>>;

  Term* table_of(Layout layout);
  Term* state(Term* table, const Progress& progress, bool is_start);
  const Expansion& expand(Term* state);
  Term* members(Term* state, const Expansion& expansion, uint32_t begin, uint32_t end,
                uint32_t depth);
  Term* after_literal(Term* table, const Progress& before, uint32_t entry);

  Term* with_spares(Term* table, Progress& progress, uint32_t least);
  Term* without(Term* keys, const Spellings& key);
  Term* subtract(Term* keys, Term* key);
  Term* in_one_order(const Term* state);
  void drop() override;

  Terms& terms_;
  Parser& parser_;
  std::deque<Expansion> expansions_;
  Map<Term*, const Expansion*> known_expansions_;
  Map<std::pair<Term*, Term*>, Term*> reopened_;
  std::map<std::pair<uint64_t, SlotKeys>, Term*> tables_;
  uint64_t containers_ = 0;  // how many have been numbered
};

}  // namespace cfg
