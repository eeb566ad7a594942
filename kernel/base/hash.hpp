// These are the kernel's hash tables, and the mixing function for their keys.
#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <utility>
#include <variant>

namespace cfg {

// Adds a value to a hash. The tables index by the low bits, so the well-mixed high half is folded
// into the low half.
inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

inline uint64_t mix(uint64_t hash, const void* pointer) {
  return mix(hash, static_cast<uint64_t>(reinterpret_cast<uintptr_t>(pointer)));
}

struct Hash {
  size_t operator()(const void* pointer) const { return mix(0, pointer); }
  size_t operator()(uint32_t number) const { return mix(0, number); }

  template <class Key>
    requires requires(Key key) { key.hash(); }
  size_t operator()(const Key& key) const {
    return key.hash();
  }

  template <class A, class B>
  size_t operator()(const std::pair<A, B>& key) const {
    return mix(mix(0, key.first), key.second);
  }
};

template <class Key, class Value>
using Map = tsl::robin_map<Key, Value, Hash>;

template <class Key>
using Set = Map<Key, std::monostate>;

struct ContentHash {
  size_t operator()(const auto* value) const { return value->hash; }
};

struct SameContent {
  bool operator()(const auto* a, const auto* b) const {
    return a->hash == b->hash && a->same_content(*b);
  }
};

// An InternTable is a table for hash-consing: a set of pointers that are hashed and compared by the
// content that they point to.
template <class T>
struct InternTable : tsl::robin_map<T*, std::monostate, ContentHash, SameContent,
                                    std::allocator<std::pair<T*, std::monostate>>, true> {
  // A bucket stores its hash, so a longer probe is cheaper than the memory that would avoid it.
  InternTable() { this->max_load_factor(0.85f); }
};

}  // namespace cfg
