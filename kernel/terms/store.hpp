// The store owns all terms. It hash-conses them, so that structurally equal terms are the same
// pointer, and frees them by mark and sweep when the caches exceed their memory limit.
//
// A collection keeps the results that are most worth their memory, up to half of the limit, so that
// the slowest masks need not be computed again. It keeps no derivatives.
//
// Terms are freed only between steps. A raw `Term*` is safe within one step; to keep a term longer,
// hold a `Pin`.
#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "base/hash.hpp"
#include "base/work_meter.hpp"
#include "terms/term.hpp"

namespace cfg {

class Store;

// Cache is the base class of everything that memoizes results about terms. Dropping an entry must
// not change any result.
class Cache {
 public:
  explicit Cache(Store& store);
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  virtual ~Cache();

  // A collection offers its spare memory twice: for the entries that have proved useful, and then
  // for the others. A cache takes some with `Store::keep`.
  virtual void offer(bool /*only_proven*/) {}

  // Drops entries. One that mentions a term which is not `marked` must go, and all may.
  virtual void drop() = 0;

 protected:
  Store& store_;
};

class Store {
 public:
  Store() { table_.max_load_factor(max_load); }

  WorkMeter meter;
  size_t limit = SIZE_MAX;  // for `cached_bytes`

  // Returns the stored term that equals `draft`, and whether it is new. A new term is moved out of
  // `draft`, and the caller fills in its derived fields.
  std::pair<Term*, bool> intern(Term& draft);

  // Allocates a term without hash-consing it.
  Term* allocate();

  // Replaces the sole transition of a term by a table that contains it.
  void add_transition_table(Term* term);

  // Counts memory that a cache has allocated, towards both the cache limit and the step's limit.
  void charge(size_t bytes) {
    charged_ += bytes;
    meter.allocate(bytes);
  }

  // Counts memory that this step did not allocate, towards the cache limit only: the entries that
  // stay after `Cache::drop`, or an automaton that terms keep alive.
  void count_held(size_t bytes) { charged_ += bytes; }

  // Returns the memory of the caches. It adds a third for memory that is not charged, such as heap
  // fragmentation and growing hash tables.
  size_t cached_bytes() const { return charged_ + charged_ / 3; }

  void begin_step() {
    trim(limit);
    if (has_collected_) check_live_bytes();
    ++step_;
    meter.begin_step();
  }

  // Collects if the caches hold more than `bytes`. A collection takes time for each pinned term, so
  // it also waits until a share of their size has been allocated. With a limit of 0 it never waits.
  void trim(size_t bytes) {
    if (cached_bytes() > bytes && (charged_ > live_ / 4 || bytes == 0)) collect(bytes / 8 * 3);
  }

  // Frees every term that no `Pin` reaches, except for about `allowance` bytes of cached results.
  void collect(size_t allowance);

  // Frees the terms that the current step has made, and keeps the masks and derivatives of the
  // rest.
  void undo_step();

  // For `Cache::offer`: keeps a term alive, together with so many more `bytes`.
  void keep(Term* term, size_t bytes);
  bool can_keep_more() const { return allowance_ > 0; }

  size_t term_count() const { return term_count_; }

 private:
  friend class Cache;
  static constexpr float max_load = 0.8f;
  static constexpr size_t block_size = 256;
  static constexpr size_t transition_block_size = 8192;

  void check_live_bytes();
  size_t mark(Term* term);
  template <class IsRoot>
  size_t mark_all(IsRoot is_root);
  Term** allocate_transitions(size_t size);
  void keep_transitions(Term& term);
  void sweep(bool keeps_transitions);

  std::unordered_set<Cache*> caches_;  // a term may own a cache, so this must outlive the terms
  InternTable<Term> table_;
  // A block never grows beyond its reserved capacity, so terms never move.
  std::vector<std::vector<Term>> blocks_;
  std::vector<Term*> free_;
  std::vector<Term*> unvisited_;  // the stack of `mark`
  Set<const LazyAutomaton*> marked_automata_;
  std::vector<std::unique_ptr<Term*[]>> transition_blocks_;
  size_t transition_block_used_ = transition_block_size;
  size_t term_count_ = 0;
  size_t charged_ = 0;    // the bytes that the last collection kept, and those charged since
  size_t live_ = 0;       // the bytes that pins held at the last collection
  size_t allowance_ = 0;  // the bytes that the current collection may still keep
  uint32_t step_ = 0;
  bool has_collected_ = false;  // since `live_` was last checked
};

}  // namespace cfg
