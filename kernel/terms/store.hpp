// The store owns all terms. It hash-conses them, so that structurally equal terms are the same
// pointer, and frees them by mark and sweep when the caches exceed their memory limit.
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

// Cache is the base class of everything that memoizes results about terms. The store calls `drop`
// before it frees terms. Dropping a cache must not change any result.
class Cache {
 public:
  explicit Cache(Store& store);
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  virtual ~Cache();

  virtual void drop() = 0;

 protected:
  Store& store_;
};

class Store {
 public:
  Store() { table_.max_load_factor(0.8f); }

  WorkMeter meter;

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

  void begin_step() {
    if (charged_ > limit_) make_room();
    meter.begin_step();
  }

  // Drops every cache, and frees every term that no `Pin` reaches.
  void collect();

  // Sets the cache limit. A quarter of it is reserved for memory that is not charged, such as heap
  // fragmentation and growing hash tables.
  void set_limit(size_t bytes) { limit_ = bytes - bytes / 4; }
  size_t term_count() const { return term_count_; }

 private:
  friend class Cache;
  static constexpr size_t block_size = 256;
  static constexpr size_t transition_block_size = 8192;

  void make_room();
  void mark_pinned();
  void sweep();

  std::unordered_set<Cache*> caches_;  // a term may own a cache, so this must outlive the terms
  InternTable<Term> table_;
  // A block never grows beyond its reserved capacity, so terms never move.
  std::vector<std::vector<Term>> blocks_;
  std::vector<Term*> free_;
  std::vector<std::unique_ptr<Term*[]>> transition_blocks_;
  size_t transition_block_used_ = transition_block_size;
  size_t term_count_ = 0;
  size_t charged_ = 0;  // the bytes charged since the last collection
  size_t live_ = 0;     // the bytes that survived the last collection
  size_t limit_ = SIZE_MAX;
};

}  // namespace cfg
