// The bytes of all tokens as a trie in preorder, so that a walk reads memory front to back and
// skips a subtree with one jump.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/char_classes.hpp"

namespace cfg {

class Trie {
 public:
  static constexpr size_t max_token_length = 65535;

  struct Node {
    uint32_t end;          // the first node after this subtree
    uint32_t first_token;  // in `tokens_`
    uint16_t depth;
    uint8_t byte;
    uint8_t height;       // in bytes, with this one, up to `Slice::unlimited`
    CharClasses classes;  // of all that the subtree spells, from this byte on
  };

  struct Entry {
    std::string_view bytes;
    uint32_t token;
  };

  struct TokenSummary {
    CharClasses classes;
    uint32_t characters;  // that it begins
    uint32_t token;
  };

  explicit Trie(std::vector<Entry> entries);

  // Node 0 is the root.
  const Node& operator[](uint32_t node) const { return nodes_[node]; }
  uint32_t size() const { return nodes_[0].end; }
  uint32_t height() const { return height_; }

  // 0 if there is none.
  uint32_t child(uint32_t node, uint8_t byte) const {
    for (uint32_t i = node + 1; i < nodes_[node].end; i = nodes_[i].end)
      if (nodes_[i].byte == byte) return i;
    return 0;
  }

  // The tokens that end at the nodes from `begin` up to `end`. Several may share one node.
  std::span<const uint32_t> tokens(uint32_t begin, uint32_t end) const {
    return {tokens_.data() + nodes_[begin].first_token, tokens_.data() + nodes_[end].first_token};
  }

  // The tokens of more than so many characters.
  std::span<const TokenSummary> longer_than(uint32_t characters) const {
    return {std::ranges::upper_bound(by_length_, characters, {}, &TokenSummary::characters),
            by_length_.end()};
  }

 private:
  void summarise();
  void sort_by_length(const std::vector<Entry>& entries);

  std::vector<Node> nodes_;  // and one past the last, which bounds its tokens
  std::vector<uint32_t> tokens_;
  std::vector<TokenSummary> by_length_;
  uint32_t height_ = 0;
};

}  // namespace cfg
