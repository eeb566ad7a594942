// Owns the terms, interns them by content, and keeps memory under a limit.
//
// Terms are freed only between steps. Within one a bare `Term*` is safe; past its end it needs a
// `Pin`.
#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "base/hash.hpp"
#include "base/work_meter.hpp"
#include "terms/term.hpp"

namespace cfg {

class Store;

// Memoised results that mention terms. Dropping them changes no answer.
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

  // The stored term with the content of `draft`, and whether it is new. A new one takes the
  // draft's place, and the caller fills in its derived fields.
  std::pair<Term*, bool> intern(Term& draft);

  // A term that is equal to no other.
  Term* allocate();

  // Gives a term that has a lone derivative its row.
  void add_transition_table(Term* term);

  // Counts memory that a cache has taken.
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

  // A quarter is left for what is not charged: gaps in the heap, and tables as they grow.
  void set_limit(size_t bytes) { limit_ = bytes - bytes / 4; }
  size_t term_count() const { return term_count_; }

 private:
  friend class Cache;
  static constexpr size_t block_size = 256;
  static constexpr size_t transition_block_size = 8192;

  void make_room();
  void mark_pinned();
  void sweep();

  InternTable<Term> table_;
  std::vector<std::vector<Term>> blocks_;  // each within its first capacity, so terms never move
  std::vector<Term*> free_;
  std::vector<std::unique_ptr<Term*[]>> transition_blocks_;
  size_t transition_block_used_ = transition_block_size;
  std::unordered_set<Cache*> caches_;
  size_t term_count_ = 0;
  size_t charged_ = 0;  // since the last collection
  size_t live_ = 0;     // what that left
  size_t limit_ = SIZE_MAX;
};

}  // namespace cfg
