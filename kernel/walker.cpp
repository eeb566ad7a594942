#include "walker.hpp"

#include <algorithm>

namespace cfg {

Walker::Walker(Engine& engine, const Trie& trie, Frontiers& frontiers, size_t words)
    : tuning_(engine.tuning),
      meter_(engine.store.meter),
      parser_(engine.parser),
      trie_(trie),
      frontiers_(frontiers),
      all_tokens_(words),
      path_(trie.height() + 1) {
  for (uint32_t token : trie.tokens(0, trie.size())) allow(all_tokens_, token);
}

void Walker::walk(const Frontier& frontier, Term* term) {
  walk_all<Mode::plain>(frontier, term, nullptr);
}

Guide Walker::survey(Term* term) {
  walk_all<Mode::survey>(*frontiers_.whole(), term, nullptr);
  return {term, runs_, exits_, capped(uint64_t{longest_way_} + utf8::longest_rest)};
}

void Walker::walk_beside(const Guide& guide, Term* term) {
  guide_run_ = guide_exit_ = 0;
  walk_all<Mode::guided>(*frontiers_.whole(), term, &guide);
}

template <Walker::Mode mode>
void Walker::walk_all(const Frontier& frontier, Term* term, const Guide* guide) {
  visited_ = 0;
  longest_way_ = term->shortest;
  exits_.clear();
  runs_.clear();
  (frontier.first & term->first).for_each([&](uint8_t byte) {
    size_t before = visited_;
    for (uint32_t node : frontiers_.nodes_with(frontier, byte))
      walk_subtree<mode>(node, term, guide);
    meter_.spend(visited_ - before);
  });
}

template <Walker::Mode mode>
void Walker::walk_subtree(uint32_t top, Term* term, const Guide* guide) {
  Level* path = path_.data();
  const uint32_t end = trie_[top].end, top_depth = trie_[top].depth;
  uint32_t run = top;             // all nodes from here on are accepted
  uint32_t reported = top_depth;  // the exits on the path are known down to this depth
  path[top_depth - 1].state = term;
  if constexpr (mode == Mode::guided) path[top_depth - 1].guide_state = guide->term;

  for (uint32_t i = top; i < end;) {
    ++visited_;
    const Trie::Node& node = trie_[i];
    Level &before = path[node.depth - 1], &here = path[node.depth];
    here.node = i;
    reported = std::max(std::min(reported, node.depth - 1u), top_depth);

    bool foretold = false;
    if (before.state->first.contains(node.byte)) {
      // Ways to accept with no derivative, which is costly the first time. A survey needs to
      // know the states.
      bool is_leaf = node.end == i + 1;
      if (!(node.classes & ~before.state->loops) ||
          (mode != Mode::survey && (before.state->sure.contains(node.classes, node.height) ||
                                    (is_leaf && !before.state->opens_with_filter)))) {
        i = node.end;
        continue;
      }
      if constexpr (mode == Mode::guided) {
        uint32_t height = node.height == Stretch::endless ? trie_.height() : node.height;
        here.guide_state = parser_.step(before.guide_state, node.byte);
        foretold = guide->foretells(before.state, before.guide_state, height) ||
                   parser_.step(before.state, node.byte) == here.guide_state;
      }
      if (foretold && accepts_all(*guide, i)) {
        i = node.end;
        continue;
      }
      if (!foretold &&
          (here.state = parser_.step(before.state, node.byte))->kind != Kind::nothing) {
        if (here.state == before.state && node.end - i > tuning_.light_frontier)
          parser_.find_loops(here.state);
        if (mode == Mode::survey) longest_way_ = std::max(longest_way_, here.state->shortest);
        ++i;
        continue;
      }
    }
    // These tokens leave the term, so they need every place where it could have ended.
    for (; reported < node.depth; ++reported)
      if (path[reported].state->nullable()) exits_.push_back(path[reported + 1].node);
    accept(run, i);
    if (foretold) copy_subtree(*guide, i);
    run = i = node.end;
  }
  accept(run, end);
}

bool Walker::accepts_all(const Guide& guide, uint32_t node) {
  const std::vector<Run>& runs = guide.runs;
  while (guide_run_ < runs.size() && runs[guide_run_].second <= node) ++guide_run_;
  return guide_run_ < runs.size() && runs[guide_run_].first <= node &&
         trie_[node].end <= runs[guide_run_].second;
}

// Follows a call of `accepts_all` for the same node.
void Walker::copy_subtree(const Guide& guide, uint32_t node) {
  const uint32_t end = trie_[node].end;
  for (; guide_run_ < guide.runs.size() && guide.runs[guide_run_].first < end; ++guide_run_) {
    auto [first, last] = guide.runs[guide_run_];
    if (first > node && last < end)
      runs_.emplace_back(first, last);
    else
      accept(std::max(first, node), std::min(last, end));
    if (last > end) break;
  }
  for (; guide_exit_ < guide.exits.size() && guide.exits[guide_exit_] < end; ++guide_exit_)
    if (guide.exits[guide_exit_] > node) exits_.push_back(guide.exits[guide_exit_]);
}

void Walker::accept(uint32_t begin, uint32_t end) {
  if (!runs_.empty() && runs_.back().second == begin)
    runs_.back().second = end;
  else if (begin < end)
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
  List<uint32_t> mask = all_tokens_;
  uint32_t gap = 0;
  for (auto [begin, end] : runs_) {
    for (uint32_t token : trie_.tokens(std::min(gap, begin), begin)) forbid(mask, token);
    gap = std::max(gap, end);
  }
  for (uint32_t token : trie_.tokens(gap, trie_.size())) forbid(mask, token);
  return TokenSet::of_mask(std::move(mask));
}

}  // namespace cfg
