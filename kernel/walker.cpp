#include "walker.hpp"

#include <algorithm>

namespace cfg {

Walker::Walker(Engine& engine, const Trie& trie, const Frontiers& frontiers, size_t words)
    : meter_(engine.store.meter),
      parser_(engine.parser),
      trie_(trie),
      frontiers_(frontiers),
      all_tokens_(words),
      path_(trie.height() + 1) {
  for (uint32_t token : trie.tokens(0, trie.size())) allow(all_tokens_, token);
}

Walker::Result Walker::walk(const Frontier& frontier, Term* term) {
  visited_ = 0;
  exits_.clear();
  runs_.clear();
  (frontier.first & term->first).for_each([&](uint8_t byte) {
    size_t before = visited_;
    for (uint32_t node : frontiers_.nodes_with(frontier, byte)) walk_subtree(node, term);
    meter_.spend(visited_ - before);
  });
  return {accepted_tokens(), exits_, visited_};
}

void Walker::walk_subtree(uint32_t top, Term* term) {
  Level* path = path_.data();
  const uint32_t end = trie_[top].end, top_depth = trie_[top].depth;
  uint32_t run = top;             // all nodes from here on are accepted
  uint32_t reported = top_depth;  // the exits on the path are known down to this depth
  path[top_depth - 1].state = term;

  for (uint32_t i = top; i < end;) {
    ++visited_;
    const Trie::Node& node = trie_[i];
    Term* state = path[node.depth - 1].state;
    path[node.depth].node = i;
    reported = std::max(std::min(reported, node.depth - 1u), top_depth);

    if (state->first.contains(node.byte)) {
      // Two ways to accept with no derivative, which is costly the first time.
      bool is_leaf = node.end == i + 1;
      if (state->sure.contains(node.classes, node.height) ||
          (is_leaf && !state->opens_with_filter)) {
        i = node.end;
        continue;
      }
      path[node.depth].state = parser_.step(state, node.byte);
      if (path[node.depth].state->kind != Kind::nothing) {
        ++i;
        continue;
      }
    }
    // These tokens leave the term, so they need every place where it could have ended.
    for (; reported < node.depth; ++reported)
      if (path[reported].state->nullable()) exits_.push_back(path[reported + 1].node);
    accept(run, i);
    run = i = node.end;
  }
  accept(run, end);
}

void Walker::accept(uint32_t begin, uint32_t end) {
  if (!runs_.empty() && runs_.back().second == begin)
    runs_.back().second = end;
  else if (!trie_.tokens(begin, end).empty())
    runs_.emplace_back(begin, end);
}

// Where most tokens are accepted, it is quicker to strike out the others.
TokenSet Walker::accepted_tokens() {
  size_t count = 0;
  for (auto [begin, end] : runs_) count += trie_.tokens(begin, end).size();
  if (count <= trie_.tokens(0, trie_.size()).size() / 2 || !std::ranges::is_sorted(runs_)) {
    TokenSet set(count, all_tokens_.size());
    for (auto [begin, end] : runs_) set.add(trie_.tokens(begin, end));
    return set;
  }
  std::vector<uint32_t> mask = all_tokens_;
  uint32_t gap = 0;
  runs_.emplace_back(trie_.size(), trie_.size());
  for (auto [begin, end] : runs_) {
    for (uint32_t token : trie_.tokens(std::min(gap, begin), begin)) forbid(mask, token);
    gap = std::max(gap, end);
  }
  return TokenSet::of_mask(std::move(mask));
}

}  // namespace cfg
