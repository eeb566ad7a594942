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

// Generations is a hash table in many parts, for keys that belong to a term. Terms with nearby
// serial numbers share a part. A step mostly asks about young terms, whose part is in the
// processor's cache, and a small part is quick to grow. A collection must rebuild it.
template <class Table>
class Generations {
 public:
  static constexpr uint32_t size = 1024;  // the serial numbers that share a part

  Table& of(uint32_t serial) {
    const size_t generation = serial / size;
    if (generation >= parts_.size()) parts_.resize(generation + 1);
    return parts_[generation];
  }

 private:
  std::vector<Table> parts_;
};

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
  WorkMeter meter;
  size_t limit = SIZE_MAX;  // for `cached_bytes`

  // Returns the stored term that equals `draft`, and whether it is new. A new term is moved out of
  // `draft`, and the caller fills in its derived fields.
  std::pair<Term*, bool> intern(Term& draft);

  // Allocates a term without hash-consing it.
  Term* allocate(Term&& content = {});

  // Memoizes that `byte`, like all of `byte_class`, leads from `term` to `next`.
  void add_transition(Term* term, uint8_t byte, const ByteSet& byte_class, Term* next) {
    charge(term->transitions.add(byte, byte_class, next, term->first, transitions_));
  }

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
    step_begin_ = term_count_;
    meter.begin_step();
  }

  // Collects if the caches hold more than `bytes`. A collection takes time for each pinned term, so
  // it also waits until a share of their size has been allocated. With a limit of 0 it never waits.
  void trim(size_t bytes) {
    if (cached_bytes() > bytes && (charged_ > live_ / 4 || bytes == 0)) collect(bytes / 8 * 3);
  }

  // Like `trim`, but before the caches are full. It never leads to the error for `live_bytes`,
  // which would reach a new grammar and not the call that holds the memory.
  void trim_early(size_t bytes) {
    if (has_collected_ || live_ > meter.limits.live_bytes) return;
    trim(bytes);
    has_collected_ = false;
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
  static constexpr size_t block_size = 256;

  void check_live_bytes();
  size_t mark(Term* term);
  template <class IsRoot>
  size_t mark_all(IsRoot is_root);
  void keep_transitions(Term& term);
  void sweep(bool keeps_transitions);

  std::unordered_set<Cache*> caches_;  // a term may own a cache, so this must outlive the terms
  Generations<InternTable<Term>> tables_;
  // A block never grows beyond its reserved capacity, so terms never move.
  std::vector<std::vector<Term>> blocks_;
  std::vector<Term*> free_;
  std::vector<Term*> unvisited_;  // the stack of `mark`
  Set<const LazyAutomaton*> marked_automata_;
  TransitionArena transitions_;
  uint32_t term_count_ = 0;     // this is also the next serial number
  uint32_t step_begin_ = 0;     // the first serial number of the current step
  size_t charged_ = 0;          // the bytes that the last collection kept, and those charged since
  size_t live_ = 0;             // the bytes that pins held at the last collection
  size_t allowance_ = 0;        // the bytes that the current collection may still keep
  bool has_collected_ = false;  // since `live_` was last checked
};

}  // namespace cfg
