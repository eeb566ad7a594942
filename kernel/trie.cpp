#include "trie.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace cfg {

Trie::Trie(std::vector<Entry> entries) {
  std::ranges::sort(entries, {}, &Entry::bytes);
  std::vector<uint32_t> path;
  auto open = [&](char byte) {
    nodes_.push_back({0, static_cast<uint32_t>(tokens_.size()), static_cast<uint16_t>(path.size()),
                      static_cast<uint8_t>(byte)});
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
    height_ = std::max(height_, static_cast<uint32_t>(bytes.size()));
    previous = bytes;
  }
  close_down_to(0);
  open(0);
  nodes_.shrink_to_fit();
}

}  // namespace cfg
