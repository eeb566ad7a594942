// Transitions are the memoized derivatives of one term.
//
// Most states only ever see one byte, so the first derivative is kept in place. A second byte makes
// a table. That has one small number for each byte, because most bytes lead to the same few terms.
#pragma once

#include <vector>

#include "base/byte_set.hpp"

namespace cfg {

struct Term;

// TransitionArena holds the tables of one store, which are all freed together.
class TransitionArena {
 public:
  // Returns so many null pointers.
  Term** allocate(size_t count);

 private:
  std::vector<std::vector<Term*>> blocks_;  // none grows beyond its reserved capacity
};

// In all functions, `first` is that of the term, and `byte` must be in it.
class Transitions {
 public:
  bool empty() const { return !numbers_ && !sole_; }

  // Returns the derivative by `byte`, or null if it is not known.
  Term* find(uint8_t byte) const {
    if (numbers_) return targets_[numbers_[byte - begin_]];
    return byte == begin_ ? sole_ : nullptr;
  }

  // Records the derivative by `byte`, and by the rest of its class if there is a table. Returns the
  // memory that this took.
  size_t add(uint8_t byte, const ByteSet& byte_class, Term* next, const ByteSet& first,
             TransitionArena& arena);

  // Returns those of `bytes`, a part of `first`, that are known to have the derivative of `byte`.
  ByteSet equivalent_bytes(uint8_t byte, const ByteSet& bytes) const;

 private:
  size_t make_table(const ByteSet& first, TransitionArena& arena);

  uint8_t* numbers_ = nullptr;  // for each byte from `begin_` on, an index in `targets_`
  union {
    Term* sole_ = nullptr;  // without a table, the derivative by `begin_`
    Term** targets_;        // the first is null
  };
  uint8_t begin_ = 0;
  uint8_t last_number_ = 0;
};

}  // namespace cfg
