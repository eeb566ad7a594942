#include "masks/walker.hpp"

#include <algorithm>

namespace cfg {

namespace {

// The longest token, in bytes, with which `walk_list` is used. It records each node by itself, so
// longer tokens could take much memory.
constexpr uint32_t longest_listed = 1000;

// Removes the nodes before `end` from the front of the sorted `nodes`, and returns them.
std::span<const uint32_t> take_before(std::span<const uint32_t>& nodes, uint32_t end) {
  size_t count = 0;
  while (count < nodes.size() && nodes[count] < end) ++count;
  return std::exchange(nodes, nodes.subspan(count)).first(count);
}

}  // namespace

uint32_t length_after_loop(Term* const& term, const Trie::Node& node) {
  if (!term->viable_prefixes.contains(node.classes, node.height)) return unbounded;
  for (const Term* option :
       term->kind == Kind::choice ? std::span<Term* const>(term->options) : std::span(&term, 1)) {
    const Term* head = option->head();
    if (head->kind == Kind::repeat &&
        Slice{head->left->one_char_matches, Slice::at_most(head->max)}.contains(node.classes,
                                                                                node.height))
      return capped(uint64_t{option->shortest} + utf8::max_pending_bytes);
  }
  return unbounded;
}

// A Path is the chain of parser states from the top of a subtree down to the current node.
//
// It reports exits lazily. A state on the path may be nullable, but that matters only if the term
// rejects some token below it: a token that the term accepts whole is already allowed. So exits are
// collected only on a rejection, and `reported_` prevents collecting one twice.
class Walker::Path {
 public:
  Path(Walker& walker, uint32_t top, Level start)
      : walker_(walker), top_depth_(walker.trie_[top].depth), reported_(top_depth_) {
    walker.levels_[top_depth_ - 1] = start;
  }

  // Moves to `node`, and returns the levels of its parent and of the node itself.
  std::pair<const Level&, Level&> enter(uint32_t node) {
    ++walker_.visited_;
    depth_ = walker_.trie_[node].depth;
    reported_ = std::max(std::min(reported_, depth_ - 1), top_depth_);
    Level& here = walker_.levels_[depth_];
    here.node = node;
    return {(&here)[-1], here};
  }

  // Records an exit at each point of the path where the term could have ended. It is called when
  // the term rejects tokens at or below the current node, which the context may still accept.
  void report_exits() {
    for (; reported_ < depth_; ++reported_)
      if (is_exit(reported_)) walker_.exits_.push_back(walker_.levels_[reported_ + 1].node);
  }

  bool has_exits_to_report() const {
    for (uint32_t depth = reported_; depth < depth_; ++depth)
      if (is_exit(depth)) return true;
    return false;
  }

 private:
  bool is_exit(uint32_t depth) const {
    const Level* level = &walker_.levels_[depth];
    return level->state->nullable() &&
           walker_.follow_bytes_.admit(walker_.trie_[level[1].node].byte);
  }

  Walker& walker_;
  const uint32_t top_depth_;
  uint32_t reported_;  // the exits above this depth have been reported
  uint32_t depth_ = 0;
};

Walker::Walker(Engine& engine, const Trie& trie, size_t words)
    : tuning_(engine.tuning),
      meter_(engine.store.meter),
      parser_(engine.parser),
      trie_(trie),
      all_tokens_(words),
      levels_(trie.height() + 1) {
  for (uint32_t token : trie.tokens(0, trie.size())) allow(all_tokens_, token);
}

void Walker::begin(FollowBytes follow_bytes) {
  follow_bytes_ = follow_bytes;
  visited_ = 0;
  exits_.clear();
  ranges_.clear();
}

void Walker::walk(const Frontier& frontier, Term* term, FollowBytes follow_bytes) {
  begin(follow_bytes);
  walk_frontier<false>(frontier, term);
}

uint32_t Walker::walk_and_measure(const Frontier& frontier, Term* term, FollowBytes follow_bytes) {
  begin(follow_bytes);
  max_completion_ = term->shortest;
  walk_frontier<true>(frontier, term);
  return capped(uint64_t{max_completion_} + utf8::max_pending_bytes);
}

BaselineMask Walker::walk_baseline(const Frontier& whole, Term* term, FollowBytes follow_bytes) {
  const uint32_t max_completion = walk_and_measure(whole, term, follow_bytes);
  return {term, ranges_, exits_, max_completion};
}

template <bool measures>
void Walker::walk_frontier(const Frontier& frontier, Term* term) {
  (frontier.first & term->first).for_each([&](uint8_t byte) {
    size_t before = visited_;
    for (uint32_t node : frontier.nodes_with(byte)) walk_subtree<measures>(node, term);
    meter_.spend(visited_ - before);
  });
}

// Walks one subtree in preorder. The accepted nodes are recorded as the ranges between rejected
// subtrees, so accepting a node costs nothing.
template <bool measures>
void Walker::walk_subtree(uint32_t top, Term* term) {
  Path path(*this, top, {term, nullptr, 0, 0});
  const uint32_t end = trie_[top].end;
  uint32_t accepted_from = top;
  for (uint32_t i = top; i < end;) {
    const Trie::Node& node = trie_[i];
    auto [above, here] = path.enter(i);
    Term* state = above.state;

    if (state->first.contains(node.byte)) {
      // A new derivative is costly, so accept the whole subtree without one where possible: if all
      // of its characters loop back to this state, if the node is a leaf, or if all of its texts
      // are known viable prefixes. A measuring walk also needs a bound on the states that it skips.
      bool is_last_byte = node.end == i + 1 && !state->starts_with_boolean_op;
      if (state->loops_over(node.classes) ||
          (measures ? measure_loop(state, node)
                    : is_last_byte || state->viable_prefixes.contains(node.classes, node.height))) {
        i = node.end;
        continue;
      }
      here.state = parser_.step(state, node.byte);
      if (here.state->kind != Kind::nothing) {
        if (here.state == state && node.end - i > tuning_.light_frontier)
          parser_.find_self_loops(state);
        if (measures) max_completion_ = std::max(max_completion_, here.state->shortest);
        ++i;
        continue;
      }
    }
    path.report_exits();
    add_range(accepted_from, i);
    // After a complete sentence each sibling may be an exit, so none can be skipped.
    const bool skips = state->is_string_list && !state->nullable() && i != top;
    accepted_from = i = skips ? trie_.next_sibling(above.node, i, state->first) : node.end;
  }
  add_range(accepted_from, end);
}

// This goes breadth first, so that the processor can fetch many scattered nodes at once.
bool Walker::walk_list(const Frontier& frontier, const Term* term, FollowBytes follow_bytes) {
  if (!term->automaton() || !term->automaton()->is_list() || trie_.height() > longest_listed)
    return false;
  begin(follow_bytes);
  longer_prefixes_.clear();
  const SortedStrings& strings = *term->automaton()->strings();
  auto reach = [&](uint32_t node, SortedStrings::Range group, uint32_t length) {
    trie_.prefetch(node);
    longer_prefixes_.push_back({node, length, group});
  };
  strings.for_each_group({term->min, term->max}, term->depth, [&](uint8_t byte, auto group) {
    if (frontier.first.contains(byte))
      for (uint32_t node : frontier.nodes_with(byte)) reach(node, group, term->depth + 1);
  });
  while (!longer_prefixes_.empty()) {
    std::swap(prefixes_, longer_prefixes_);
    longer_prefixes_.clear();
    visited_ += 4 * prefixes_.size();
    meter_.spend(4 * prefixes_.size());
    for (const Prefix& prefix : prefixes_) {
      const uint32_t node = prefix.node, end = trie_[node].end;
      add_range(node, node + 1);
      if (end == node + 1) continue;
      if (strings[prefix.strings.begin].size() == prefix.length)
        for (uint32_t child = node + 1; child < end; child = trie_[child].end)
          if (follow_bytes_.admit(trie_[child].byte)) exits_.push_back(child);
      strings.for_each_group(prefix.strings, prefix.length, [&](uint8_t byte, auto group) {
        if (uint32_t child = trie_.child(node, byte)) reach(child, group, prefix.length + 1);
      });
    }
  }
  return true;
}

// Records a bound for the whole subtree of `node` if `length_after_loop` has one.
bool Walker::measure_loop(Term* state, const Trie::Node& node) {
  const uint32_t length = length_after_loop(state, node);
  if (length != unbounded) max_completion_ = std::max(max_completion_, length);
  return length != unbounded;
}

void Walker::walk_against_baseline(const BaselineMask& baseline, const Frontier& whole, Term* term,
                                   FollowBytes follow_bytes) {
  begin(follow_bytes);
  baseline_exits_ = baseline.exits;
  max_completion_ = baseline.max_completion;
  counted_ = counted_classes(baseline, term);
  too_long_ = trie_.longer_than(counted_ ? term->max : unbounded);
  auto copy_exits_before = [&](uint32_t node) {
    auto exits = take_before(baseline_exits_, node);
    exits_.insert(exits_.end(), exits.begin(), exits.end());
  };
  // After a byte that starts nothing that it excludes, a difference equals its baseline.
  const ByteSet& may_differ = (term->kind == Kind::difference ? term->right : baseline.term)->first;
  (whole.first & may_differ).for_each([&](uint8_t byte) {
    size_t before = visited_;
    uint32_t top = whole.nodes_with(byte)[0];
    copy_exits_before(top);
    compare_subtree(baseline, top, term);
    meter_.spend(visited_ - before);
  });
  copy_exits_before(trie_.size());
}

// Returns the classes of the characters that each take exactly one iteration of the counter `term`,
// and that cannot be follow bytes. Only length decides about tokens made of these.
CharClasses Walker::counted_classes(const BaselineMask& baseline, const Term* term) {
  if (!follow_bytes_.are_known || !term->is_counter() || term->left != baseline.term->left)
    return 0;
  parser_.find_self_loops(baseline.term);
  return baseline.term->self_loops &
         ~(class_of[follow_bytes_.lowest] | class_of[follow_bytes_.highest]);
}

void Walker::forbid_rejected(Bitmask mask) const {
  for (auto [begin, end] : ranges_)
    for (uint32_t token : trie_.tokens(begin, end)) forbid(mask, token);
  for (const Trie::TokenSummary& summary : too_long_)
    if (!(summary.classes & ~counted_)) forbid(mask, summary.token);
}

// Walks `term` and the baseline's term in lockstep over one subtree. Each node has one of four
// outcomes:
//
// - The subtree is left to the check by length, or consists of known viable prefixes. It is
//   skipped.
// - The two states are equivalent on the subtree. The baseline's tokens stand, and its exits are
//   copied.
// - `term` rejects the node. The subtree is recorded as rejected, and the baseline's exits in it
//   are dropped.
// - Otherwise, the walk descends.
void Walker::compare_subtree(const BaselineMask& baseline, uint32_t top, Term* term) {
  Path path(*this, top, {term, baseline.term, 0, 0});
  for (uint32_t i = top; i < trie_[top].end;) {
    const Trie::Node& node = trie_[i];
    auto [above, here] = path.enter(i);
    const uint32_t height = node.height == Slice::unlimited ? trie_.height() : node.height;
    take_before(baseline_exits_, i + 1);
    const bool baseline_exits_below = !baseline_exits_.empty() && baseline_exits_[0] < node.end;

    here.classes = above.classes | class_of[node.byte];
    if (!((above.classes | node.classes) & ~counted_) ||
        above.state->viable_prefixes.contains(node.classes, node.height)) {
      max_completion_ = std::max(max_completion_, above.state->ceiling);
      i = node.end;
      continue;
    }
    bool equivalent = baseline.equivalent_up_to(above.state, above.baseline_state, height);
    if (!equivalent && !baseline_exits_below &&
        baseline.same_prefixes_up_to(above.state, above.baseline_state, height)) {
      equivalent = true;
      max_completion_ = std::max(max_completion_, above.state->ceiling);
    }
    if (!equivalent) {
      here.state = parser_.step(above.state, node.byte);
      here.baseline_state = parser_.step(above.baseline_state, node.byte);
      equivalent = here.state == here.baseline_state;
    }
    if (!equivalent && here.state->kind != Kind::nothing) {
      max_completion_ = std::max(max_completion_, here.state->shortest);
      ++i;
      continue;
    }

    if (!equivalent || (path.has_exits_to_report() && !baseline.accepts_all({i, node.end})))
      path.report_exits();
    auto exits = take_before(baseline_exits_, node.end);
    if (equivalent)
      exits_.insert(exits_.end(), exits.begin(), exits.end());
    else
      add_range(i, node.end);
    i = node.end;
  }
}

void Walker::add_range(uint32_t begin, uint32_t end) {
  if (!ranges_.empty() && ranges_.back().second == begin)
    ranges_.back().second = end;
  else if (begin < end)
    ranges_.emplace_back(begin, end);
}

// If most tokens are accepted, it is faster to start from all tokens and clear the rejected ones.
TokenSet Walker::accepted_tokens() const {
  size_t count = 0;
  for (auto [begin, end] : ranges_) count += trie_.tokens(begin, end).size();
  if (count <= trie_.tokens(0, trie_.size()).size() / 2 || !std::ranges::is_sorted(ranges_)) {
    TokenSet set(count, all_tokens_.size());
    for (auto [begin, end] : ranges_) set.add(trie_.tokens(begin, end));
    return set;
  }
  List<uint32_t> mask = all_tokens_;
  uint32_t gap = 0;
  for (auto [begin, end] : ranges_) {
    for (uint32_t token : trie_.tokens(std::min(gap, begin), begin)) forbid(mask, token);
    gap = std::max(gap, end);
  }
  for (uint32_t token : trie_.tokens(gap, trie_.size())) forbid(mask, token);
  return TokenSet::of_mask(std::move(mask));
}

}  // namespace cfg
