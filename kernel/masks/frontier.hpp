// A frontier is a set of trie nodes that stands for the unread suffixes of some tokens. The byte of
// each node is the next one to read, and the tokens are those in its subtree.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "masks/trie.hpp"
#include "terms/store.hpp"

namespace cfg {

struct Frontier {
  List<uint32_t> nodes;  // sorted by byte, then by node number
  ByteSet first;         // the bytes of `nodes`
  List<uint32_t> ends;   // for each byte of `first`, where its group in `nodes` ends
  size_t weight = 0;     // the total size of their subtrees
  uint64_t hash = 0;

  size_t memory() const { return 192 + (nodes.size() + ends.size()) * sizeof(uint32_t); }
  bool same_content(const Frontier& other) const { return nodes == other.nodes; }

  // Returns the nodes that have this byte, which must be in `first`.
  std::span<const uint32_t> nodes_with(uint8_t byte) const {
    int rank = first.rank(byte);
    return {nodes.data() + (rank ? ends[rank - 1] : 0), nodes.data() + ends[rank]};
  }
};

// Frontiers hash-conses the frontiers of one trie, so that a pointer can serve as a cache key.
class Frontiers {
 public:
  Frontiers(Store& store, const Trie& trie) : store_(store), trie_(trie) {}

  // Returns the frontier of all tokens with no byte read: the children of the root.
  const Frontier* whole();

  // `nodes` may be in any order and may contain duplicates.
  const Frontier* of(std::span<const uint32_t> nodes);

  // Frees all but these.
  void keep_only(const Set<const void*>& kept);

 private:
  void sort(std::span<const uint32_t> nodes);

  Store& store_;
  const Trie& trie_;
  std::list<Frontier, Pool<Frontier>> all_;
  InternTable<const Frontier> table_;
  const Frontier* whole_ = nullptr;
  std::vector<uint32_t> ascending_;
};

}  // namespace cfg
