// A TokenSet is a set of token ids. It is stored as a list of ids (sparse) or as a bitmask (dense),
// whichever is faster to add to a mask.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "base/pool.hpp"

namespace cfg {

// Token t is bit t % 32 of word t / 32.
using Bitmask = std::span<uint32_t>;

inline size_t words_for(size_t tokens) { return (tokens + 31) / 32; }
inline void allow(Bitmask mask, uint32_t token) { mask[token >> 5] |= 1u << (token & 31); }
inline void forbid(Bitmask mask, uint32_t token) { mask[token >> 5] &= ~(1u << (token & 31)); }
inline bool is_allowed(Bitmask mask, uint32_t token) {
  return mask[token >> 5] >> (token & 31) & 1;
}

// Calls `visit` for each token of the mask, in ascending order.
template <class Visit>
void for_each_allowed(std::span<const uint32_t> mask, Visit visit) {
  for (uint32_t i = 0; i < mask.size(); ++i)
    for (uint32_t word = mask[i]; word; word &= word - 1) visit(i * 32 + std::countr_zero(word));
}

class TokenSet {
 public:
  TokenSet() = default;

  // Creates an empty set, with the representation that suits `count` ids.
  TokenSet(size_t count, size_t words) : dense_(count > dense_cost(words)) {
    dense_ ? data_.resize(words) : data_.reserve(count);
  }

  TokenSet(std::span<const uint32_t> ids, size_t words) : TokenSet(ids.size(), words) { add(ids); }

  static TokenSet of_mask(List<uint32_t> mask) {
    TokenSet set;
    set.dense_ = true;
    set.data_ = std::move(mask);
    return set;
  }

  // `ids` may contain duplicates.
  void add(std::span<const uint32_t> ids) {
    if (dense_)
      for (uint32_t id : ids) allow(data_, id);
    else
      data_.insert(data_.end(), ids.begin(), ids.end());
  }

  static TokenSet union_of(std::span<const TokenSet* const> sets, size_t words) {
    TokenSet all;
    size_t cost = 0;
    for (const TokenSet* set : sets) cost += set->dense_ ? words : set->cost();
    all.dense_ = cost > dense_cost(words);
    if (all.dense_) all.data_.resize(words);
    for (const TokenSet* set : sets) {
      if (all.dense_)
        set->add_to(all.data_);
      else
        all.data_.insert(all.data_.end(), set->data_.begin(), set->data_.end());
    }
    return all;
  }

  // Overwrites `mask` with the union of `sets`.
  static void fill(Bitmask mask, std::span<const TokenSet* const> sets) {
    auto base = std::ranges::find_if(sets, &TokenSet::dense_);
    auto rest = mask.begin();
    // Unlike `std::ranges::copy`, gcc compiles this to `memmove`, which is faster.
    if (base != sets.end()) rest = std::copy((*base)->data_.begin(), (*base)->data_.end(), rest);
    std::fill(rest, mask.end(), 0);
    for (auto set = sets.begin(); set != sets.end(); ++set)
      if (set != base) (*set)->add_to(mask);
  }

  void add_to(Bitmask mask) const {
    if (dense_)
      for (size_t i = 0; i < data_.size(); ++i) mask[i] |= data_[i];
    else
      for (uint32_t id : data_) allow(mask, id);
  }

  template <class Visit>
  void for_each(Visit visit) const {
    if (dense_)
      for_each_allowed(data_, visit);
    else
      std::ranges::for_each(data_, visit);
  }

  // Returns one member. The set must not be empty.
  uint32_t front() const {
    if (!dense_) return data_[0];
    uint32_t i = 0;
    while (!data_[i]) ++i;
    return i * 32 + std::countr_zero(data_[i]);
  }

  bool empty() const { return data_.empty(); }
  size_t memory() const { return sizeof(TokenSet) + data_.capacity() * sizeof(uint32_t); }

  // The time that `add_to` takes, in units of setting one bit.
  size_t cost() const { return dense_ ? dense_cost(data_.size()) : data_.size(); }
  static size_t dense_cost(size_t words) { return words / 8 + 1; }

 private:
  bool dense_ = false;
  List<uint32_t> data_;
};

}  // namespace cfg
