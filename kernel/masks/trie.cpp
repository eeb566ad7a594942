#include "masks/trie.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "base/utf8.hpp"

namespace cfg {

constexpr uint32_t largest_unlisted = 16;  // the nodes of a subtree whose children are searched

Trie::Trie(std::vector<Entry> entries) {
  sort_by_length(entries);
  std::ranges::sort(entries, {}, &Entry::bytes);
  std::vector<uint32_t> path;
  auto open = [&](char byte) {
    nodes_.push_back({0, static_cast<uint32_t>(tokens_.size()), static_cast<uint16_t>(path.size()),
                      static_cast<uint8_t>(byte), 1, false, 0, 0});
    path.push_back(static_cast<uint32_t>(nodes_.size() - 1));
  };
  auto close_down_to = [&](size_t size) {
    for (; path.size() > size; path.pop_back())
      nodes_[path.back()].end = static_cast<uint32_t>(nodes_.size());
  };

  open(0);
  std::string_view previous;
  for (auto [bytes, token] : entries) {
    if (bytes.size() > max_token_length)
      throw std::invalid_argument("token " + std::to_string(token) + " is longer than " +
                                  std::to_string(max_token_length) + " bytes; give None for it");
    size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    close_down_to(shared + 1);
    for (char byte : bytes.substr(shared)) open(byte);
    tokens_.push_back(token);
    nodes_[path.back()].has_fragments = utf8::step(utf8::boundary, bytes) != utf8::boundary;
    height_ = std::max(height_, static_cast<uint32_t>(bytes.size()));
    previous = bytes;
  }
  close_down_to(0);
  open(0);
  nodes_.shrink_to_fit();
  summarise();
  list_children();
}

void Trie::list_children() {
  for (uint32_t node = 0; node < size() && fan_ends_.size() <= UINT16_MAX; ++node) {
    if (nodes_[node].end - node <= largest_unlisted) continue;
    for (uint32_t i = node + 1; i < nodes_[node].end; i = nodes_[i].end) {
      fan_bytes_.push_back(static_cast<char>(nodes_[i].byte));
      fan_nodes_.push_back(i);
    }
    nodes_[node].fan = static_cast<uint16_t>(fan_ends_.size());
    fan_ends_.push_back(static_cast<uint32_t>(fan_nodes_.size()));
  }
}

uint32_t Trie::next_sibling(uint32_t parent, uint32_t node, const ByteSet& bytes) const {
  const uint16_t fan = nodes_[parent].fan;
  if (!fan) return nodes_[node].end;
  for (uint32_t i = fan_ends_[fan - 1]; i < fan_ends_[fan]; ++i)
    if (bytes.contains(static_cast<uint8_t>(fan_bytes_[i])) && fan_nodes_[i] > node)
      return fan_nodes_[i];
  return nodes_[parent].end;
}

void Trie::sort_by_length(const std::vector<Entry>& entries) {
  by_length_.reserve(entries.size());
  for (auto [bytes, token] : entries) {
    TokenSummary& summary = by_length_.emplace_back(TokenSummary{classes_in(bytes), 0, token});
    for (char byte : bytes) summary.characters += !utf8::is_continuation(byte);
  }
  std::ranges::stable_sort(by_length_, {}, &TokenSummary::characters);
}

// Computes what each node says about its subtree, bottom-up.
void Trie::summarise() {
  // Bit s of a node's entry is set if every path through its subtree is well-formed UTF-8 when it
  // is read from UTF-8 state s.
  std::vector<uint8_t> well_formed(size());
  for (uint32_t i = size(); i-- > 1;) {
    Node& node = nodes_[i];
    uint8_t below = 0xFF;
    node.classes = class_of[node.byte];
    for (uint32_t child = i + 1; child < node.end; child = nodes_[child].end) {
      node.classes |= nodes_[child].classes & ~ill_formed;
      node.height = std::clamp<int>(nodes_[child].height + 1, node.height, Slice::unlimited);
      node.has_fragments |= nodes_[child].has_fragments;
      below &= well_formed[child];
    }
    for (uint8_t state = 0; state < utf8::state_count; ++state)
      well_formed[i] |= (below >> utf8::step(state, node.byte) & 1) << state;
    if (!(well_formed[i] >> utf8::boundary & 1)) node.classes |= ill_formed;
  }
}

}  // namespace cfg
