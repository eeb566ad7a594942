// The token trie holds the bytes of all tokens. Its nodes are stored in preorder, so a walk reads
// memory sequentially and skips a subtree with one jump.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/char_classes.hpp"

namespace cfg {

class Trie {
 public:
  static constexpr size_t max_token_length = 65535;

  struct Node {
    uint32_t end;          // the first node after this subtree
    uint32_t first_token;  // the index in `tokens_` of the subtree's first token
    uint16_t depth;
    uint8_t byte;
    uint8_t height;       // of the subtree, counting this byte; at most `Slice::unlimited`
    bool has_fragments;   // whether a token in the subtree is not made of whole characters
    uint16_t fan;         // the number of its list of children, or 0 if it has no such list
    CharClasses classes;  // of all characters in the subtree, including this byte's
  };

  struct Entry {
    std::string_view bytes;
    uint32_t token;
  };

  struct TokenSummary {
    CharClasses classes;
    uint32_t characters;  // the number of characters that start in the token
    uint32_t token;
  };

  explicit Trie(std::vector<Entry> entries);

  // Node 0 is the root.
  const Node& operator[](uint32_t node) const { return nodes_[node]; }
  uint32_t size() const { return nodes_[0].end; }
  uint32_t height() const { return height_; }

  void prefetch([[maybe_unused]] uint32_t node) const {
#ifdef __GNUC__
    __builtin_prefetch(&nodes_[node]);
#endif
  }

  // Returns the child of `node` for `byte`, or 0 if there is none.
  uint32_t child(uint32_t node, uint8_t byte) const {
    if (const uint16_t fan = nodes_[node].fan) {
      const size_t found = fan_bytes(fan).find(static_cast<char>(byte));
      return found == std::string_view::npos ? 0 : fan_nodes_[fan_ends_[fan - 1] + found];
    }
    for (uint32_t i = node + 1; i < nodes_[node].end; i = nodes_[i].end)
      if (nodes_[i].byte == byte) return i;
    return 0;
  }

  // Returns the next sibling of `node` whose byte may be in `bytes`, or else the end of the subtree
  // of their `parent`. Only a parent with a fan, a list of its children, lets it skip any.
  uint32_t next_sibling(uint32_t parent, uint32_t node, const ByteSet& bytes) const;

  // Returns the tokens that end at the nodes in [begin, end). Several tokens may share one node.
  std::span<const uint32_t> tokens(uint32_t begin, uint32_t end) const {
    return {tokens_.data() + nodes_[begin].first_token, tokens_.data() + nodes_[end].first_token};
  }

  // Returns the tokens that have more than `characters` characters.
  std::span<const TokenSummary> longer_than(uint32_t characters) const {
    return {std::ranges::upper_bound(by_length_, characters, {}, &TokenSummary::characters),
            by_length_.end()};
  }

 private:
  std::string_view fan_bytes(uint16_t fan) const {
    return {fan_bytes_.data() + fan_ends_[fan - 1], fan_ends_[fan] - fan_ends_[fan - 1]};
  }
  void list_children();
  void summarise();
  void sort_by_length(const std::vector<Entry>& entries);

  std::vector<Node> nodes_;  // ends with a sentinel, which `tokens` needs
  // The children of a large subtree lie far apart in memory, so they are also listed side by side.
  std::string fan_bytes_;
  std::vector<uint32_t> fan_nodes_;
  std::vector<uint32_t> fan_ends_{0};
  std::vector<uint32_t> tokens_;
  std::vector<TokenSummary> by_length_;
  uint32_t height_ = 0;
};

}  // namespace cfg
