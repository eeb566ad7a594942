#include "walker.hpp"

#include <algorithm>

namespace cfg {

const Walker::Result& Walker::walk(const Frontier& frontier, Term* term) {
  result_.tokens.clear();
  result_.exits.clear();
  (frontier.first & term->first).for_each([&](uint8_t byte) {
    Term* state = parser_.step(term, byte);
    if (state->kind == Kind::nothing) return;
    for (uint32_t node : frontiers_.nodes_with(frontier, byte)) walk_subtree(node, state);
  });
  return result_;
}

// `state` has read the byte of `top`.
void Walker::walk_subtree(uint32_t top, Term* state) {
  // Accepted nodes come in runs, whose tokens lie side by side.
  uint32_t run = top;
  auto end_run = [&](uint32_t node) {
    auto tokens = trie_.tokens(run, node);
    result_.tokens.insert(result_.tokens.end(), tokens.begin(), tokens.end());
  };

  const uint32_t end = trie_[top].end;
  Level* path = path_.data();
  uint32_t reported = trie_[top].depth;  // the exits on the path are known down to this depth
  path[reported].state = state;
  for (uint32_t node = top + 1; node < end;) {
    const uint32_t depth = trie_[node].depth;
    Term* next = parser_.step(path[depth - 1].state, trie_[node].byte);
    path[depth] = {next, node};
    reported = std::min(reported, depth - 1);
    if (next->kind != Kind::nothing) {
      ++node;
      continue;
    }
    // These tokens leave the term, so they need every place where it could have ended.
    for (; reported < depth; ++reported)
      if (path[reported].state->nullable()) result_.exits.push_back(path[reported + 1].node);
    if (run != node) end_run(node);
    run = node = trie_[node].end;
  }
  end_run(end);
}

}  // namespace cfg
