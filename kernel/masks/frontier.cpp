#include "masks/frontier.hpp"

#include <algorithm>
#include <array>

#include "base/token_set.hpp"

namespace cfg {

const Frontier* Frontiers::whole() {
  if (!whole_) {
    std::vector<uint32_t> children;
    for (uint32_t node = 1; node < trie_.size(); node = trie_[node].end) children.push_back(node);
    whole_ = of(children);
  }
  return whole_;
}

// Sets `ascending_` to the distinct nodes. Many are sorted more quickly as the bits of a mask.
void Frontiers::sort(std::span<const uint32_t> nodes) {
  if (nodes.size() > trie_.size() / 256) {
    std::vector<uint32_t> mask(words_for(trie_.size()));
    for (uint32_t node : nodes) allow(mask, node);
    ascending_.clear();
    for_each_allowed(mask, [&](uint32_t node) { ascending_.push_back(node); });
    return;
  }
  ascending_.assign(nodes.begin(), nodes.end());
  std::ranges::sort(ascending_);
  ascending_.erase(std::unique(ascending_.begin(), ascending_.end()), ascending_.end());
}

const Frontier* Frontiers::of(std::span<const uint32_t> nodes) {
  sort(nodes);

  // A counting sort by byte.
  Frontier draft;
  std::array<uint32_t, 256> places{};
  for (uint32_t node : ascending_) {
    ++places[trie_[node].byte];
    draft.first.add(trie_[node].byte);
    draft.weight += trie_[node].end - node;
    draft.hash = mix(draft.hash, node);
  }
  uint32_t end = 0;
  draft.ends.reserve(draft.first.size());
  draft.first.for_each([&](uint8_t byte) {
    uint32_t count = std::exchange(places[byte], end);
    end += count;
    draft.ends.push_back(end);
  });
  draft.nodes.resize(end);
  for (uint32_t node : ascending_) draft.nodes[places[trie_[node].byte]++] = node;

  if (auto found = table_.find(&draft); found != table_.end()) return found->first;
  store_.charge(draft.memory());
  return table_.try_emplace(&all_.emplace_back(std::move(draft))).first->first;
}

void Frontiers::keep_only(const Set<const void*>& kept) {
  all_.remove_if([&](const Frontier& each) { return &each != whole_ && !kept.count(&each); });
  table_ = {};
  for (const Frontier& frontier : all_) table_.try_emplace(&frontier);
}

}  // namespace cfg
