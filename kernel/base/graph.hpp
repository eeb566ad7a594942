// `for_each_component` finds strongly connected components by Tarjan's algorithm (1972), with an
// explicit stack.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace cfg {

// Calls `visit(nodes, cyclic)` for each component, after all the components that it points to.
// Nodes are the numbers below `count`, and each component lists them in ascending order.
// `edges(node)` returns the successors of a node.
template <class Edges, class Visit>
void for_each_component(uint32_t count, Edges edges, Visit visit) {
  constexpr uint32_t unseen = 0, done = UINT32_MAX;
  struct Frame {
    uint32_t node, next_edge, height;
  };
  std::vector<uint32_t> low(count, unseen);  // the lowest height in `open` that a node reaches
  std::vector<uint32_t> open;
  std::vector<Frame> frames;
  auto enter = [&](uint32_t node) {
    open.push_back(node);
    low[node] = static_cast<uint32_t>(open.size());
    frames.push_back({node, 0, low[node]});
  };

  for (uint32_t root = 0; root < count; ++root) {
    if (low[root] == unseen) enter(root);
    while (!frames.empty()) {
      auto [node, next_edge, height] = frames.back();
      const auto& targets = edges(node);
      if (next_edge < targets.size()) {
        uint32_t target = targets[next_edge];
        if (low[target] == unseen) {
          enter(target);
        } else {
          low[node] = std::min(low[node], low[target]);
          ++frames.back().next_edge;
        }
        continue;
      }
      frames.pop_back();
      if (low[node] < height) continue;
      std::span<uint32_t> nodes(open.begin() + (height - 1), open.end());
      std::ranges::sort(nodes);
      for (uint32_t member : nodes) low[member] = done;
      visit(std::span<const uint32_t>(nodes),
            nodes.size() > 1 || std::ranges::find(targets, node) != targets.end());
      open.resize(height - 1);
    }
  }
}

}  // namespace cfg
