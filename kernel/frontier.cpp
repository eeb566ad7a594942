#include "frontier.hpp"

#include <algorithm>

namespace cfg {

const Frontier* Frontiers::whole() {
  if (!whole_) {
    std::vector<uint32_t> children;
    for (uint32_t node = 1; node < trie_.size(); node = trie_[node].end) children.push_back(node);
    whole_ = of(children);
  }
  return whole_;
}

const Frontier* Frontiers::of(std::span<const uint32_t> nodes) {
  keys_.clear();
  for (uint32_t node : nodes) keys_.push_back(uint64_t{trie_[node].byte} << 32 | node);
  std::ranges::sort(keys_);
  keys_.erase(std::unique(keys_.begin(), keys_.end()), keys_.end());

  Frontier draft;
  draft.nodes.reserve(keys_.size());
  for (uint64_t key : keys_) {
    uint32_t node = static_cast<uint32_t>(key);
    draft.nodes.push_back(node);
    draft.first.add(static_cast<uint8_t>(key >> 32));
    draft.weight += trie_[node].end - node;
    draft.hash = mix(draft.hash, node);
  }
  if (auto found = table_.find(&draft); found != table_.end()) return found->first;
  store_.charge(sizeof(Frontier) + 64 + draft.nodes.size() * sizeof(uint32_t));
  return table_.try_emplace(&all_.emplace_back(std::move(draft))).first->first;
}

std::span<const uint32_t> Frontiers::nodes_with(const Frontier& frontier, uint8_t byte) const {
  auto byte_of = [&](uint32_t node) { return trie_[node].byte; };
  auto begin = std::ranges::lower_bound(frontier.nodes, byte, {}, byte_of);
  return {begin, std::ranges::upper_bound(begin, frontier.nodes.end(), byte, {}, byte_of)};
}

void Frontiers::clear() {
  table_ = {};
  all_.clear();
  whole_ = nullptr;
}

}  // namespace cfg
