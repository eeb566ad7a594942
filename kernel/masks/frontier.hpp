// A frontier is the unread ends of some tokens: trie nodes whose byte is to be read next.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "masks/trie.hpp"
#include "terms/store.hpp"

namespace cfg {

struct Frontier {
  List<uint32_t> nodes;  // by byte, then by number
  ByteSet first;         // their bytes
  List<uint32_t> ends;   // of each byte's nodes
  size_t weight = 0;     // the nodes in their subtrees
  uint64_t hash = 0;

  bool same_content(const Frontier& other) const { return nodes == other.nodes; }

  // For a byte of `first`.
  std::span<const uint32_t> nodes_with(uint8_t byte) const {
    int rank = first.rank(byte);
    return {nodes.data() + (rank ? ends[rank - 1] : 0), nodes.data() + ends[rank]};
  }
};

// Interns the frontiers of one trie, so that a pointer can be the key of a memo.
class Frontiers {
 public:
  Frontiers(Store& store, const Trie& trie) : store_(store), trie_(trie) {}

  // Every token, whole.
  const Frontier* whole();

  // `nodes` may come in any order, and repeat.
  const Frontier* of(std::span<const uint32_t> nodes);

  void clear();

 private:
  Store& store_;
  const Trie& trie_;
  std::deque<Frontier> all_;
  InternTable<const Frontier> table_;
  const Frontier* whole_ = nullptr;
  std::vector<uint32_t> ascending_;
};

}  // namespace cfg
