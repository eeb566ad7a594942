#include "matcher/narrowing.hpp"

#include <deque>
#include <optional>

#include "matcher/reach.hpp"

namespace cfg {

namespace {

// To explore from a state pays only if the walk keeps coming back to it. The root's many children
// do not count as that.
constexpr uint32_t visits_before_exploring = 64;

// For fewer tokens than this, to read each one is quicker than to walk the trie.
constexpr size_t few_tokens = 256;

bool has_few_tokens(Bitmask mask) {
  size_t count = 0;
  for (uint32_t word : mask)
    if (word && (count += std::popcount(word)) >= few_tokens) return false;
  return true;
}

class Narrowing {
 public:
  Narrowing(Language& language, State state, Bitmask mask, Judge& judge)
      : language_(language),
        engine_(language.engine()),
        trie_(language.masker(state).trie()),
        state_(state),
        moves_(language.reference_moves(state.term)),
        mask_(mask),
        judge_(judge),
        successors_(engine_) {}

  bool check_each_token() {
    for_each_allowed(mask_, [&](uint32_t token) {
      engine_.store.meter.spend(4);
      const CharClasses classes = classes_in(language_.vocabulary().bytes(token, state_.opening));
      if (is_candidate(token) && !judge_.allows(classes, language_.advance(state_, token, moves_)))
        remove(token);
    });
    return has_narrowed_;
  }

  bool walk_trie() {
    const bool may_explore = moves_.empty() && !language_.may_reach_dead_end();
    std::vector<Level> path(trie_.height() + 1, {&case_of(state_.term, judge_.kind_of(0)), 0});
    check_tokens(0, path[0]);
    for (uint32_t i = 1; i < trie_.size();) {
      const Trie::Node& node = trie_[i];
      const Level& above = path[node.depth - 1];
      Term* const before = above.reached->term;
      engine_.store.meter.spend(1 + before->options.size() / 8);
      if (!before->first.contains(node.byte)) {
        i = node.end;
        continue;
      }
      const CharClasses classes = above.classes | class_of[node.byte];
      const uint32_t kind =
          classes == above.classes ? above.reached->kind : judge_.kind_of(classes);
      Case& start = kind == above.reached->kind ? *above.reached : case_of(before, kind);
      const bool is_allowed_whole = before->viable_prefixes.contains(node.classes, node.height) &&
                                    judge_.allows_subtree(above.classes, before, node);
      if (is_allowed_whole || (may_explore && check_subtree(start, classes, i))) {
        i = node.end;
        continue;
      }
      Term* const after = engine_.parser.step(before, node.byte);
      if (after->kind == Kind::nothing) {
        i = node.end;
        continue;
      }
      if (after == before && !after->self_loops_known) {
        engine_.parser.find_self_loops(after);
        add_region(start, after->self_loops);
      }
      path[node.depth] = {after == before ? &start : &case_of(after, kind), classes};
      check_tokens(i++, path[node.depth]);
    }
    return has_narrowed_;
  }

 private:
  // A Region has the one verdict on all the states within its reach.
  struct Region {
    Reach reach;
    std::optional<bool> verdict{};
  };

  // A Case is a state after one kind of token, which is all that the judge sees.
  struct Case {
    Term* term;
    uint32_t kind;
    std::optional<bool> verdict{};
    uint32_t visits = 0;
    List<Region> regions{};
  };

  struct Level {
    Case* reached;        // by the bytes on the path
    CharClasses classes;  // of those bytes
  };

  Case& case_of(Term* term, uint32_t kind) {
    Case*& known = index_[{term, kind}];
    if (!known) known = &cases_.emplace_back(Case{term, kind});
    return *known;
  }

  static void add_region(Case& start, CharClasses classes) {
    start.regions.push_back({{start.term, classes}});
  }

  bool allows(Case& each, CharClasses classes) {
    if (!each.verdict) each.verdict = judge_.allows(classes, {each.term, false});
    return *each.verdict;
  }

  bool is_candidate(uint32_t token) const {
    return is_allowed(mask_, token) && language_.vocabulary().role(token) != Role::end;
  }

  void remove(uint32_t token) {
    forbid(mask_, token);
    has_narrowed_ = true;
  }

  void check_tokens(uint32_t node, const Level& level) {
    if (level.reached->verdict == true) return;
    for (uint32_t token : trie_.tokens(node, node + 1)) {
      if (!is_candidate(token)) continue;
      if (moves_.empty() ? !allows(*level.reached, level.classes)
                         : !judge_.allows(level.classes, language_.advance(state_, token, moves_)))
        remove(token);
    }
  }

  // Checks the whole subtree of `top` at once if it can, and returns whether it did. `classes` are
  // those of the bytes down to `top`.
  bool check_subtree(Case& start, CharClasses classes, uint32_t top) {
    const Trie::Node& node = trie_[top];
    if (node.end == top + 1 || node.has_fragments || node.height == Slice::unlimited) return false;
    if (start.regions.empty()) add_region(start, loop_classes(engine_, start.term));
    if (node.depth > 1 && ++start.visits == visits_before_exploring)
      for (CharClasses each : {word_like, alphanumeric, lower_case}) add_region(start, each);
    for (Region& region : start.regions) {
      if (node.classes & ~region.reach.classes()) continue;
      region.reach.extend(node.height, successors_, [&](Term* next) {
        if (next->kind == Kind::nothing) return true;
        const bool verdict = allows(case_of(next, start.kind), classes);
        if (!region.verdict) region.verdict = verdict;
        return verdict == region.verdict;
      });
      if (region.reach.length() < node.height) continue;
      if (judge_.kind_of(classes | node.classes) != start.kind) return false;
      if (region.verdict == false)
        for (uint32_t token : trie_.tokens(top, node.end))
          if (is_candidate(token)) remove(token);
      return true;
    }
    return false;
  }

  Language& language_;
  Engine& engine_;
  const Trie& trie_;
  const State state_;
  const std::vector<ReferenceMove> moves_;
  const Bitmask mask_;
  Judge& judge_;
  Successors successors_;
  std::deque<Case> cases_;
  Map<std::pair<Term*, uint32_t>, Case*> index_;
  bool has_narrowed_ = false;
};

}  // namespace

bool narrow_text_tokens(Language& language, State state, Bitmask mask, Judge& judge) {
  return Narrowing(language, state, mask, judge).walk_trie();
}

bool narrow_all_tokens(Language& language, State state, Bitmask mask, Judge& judge) {
  Narrowing narrowing(language, state, mask, judge);
  const bool walks = !state.term->starts_with_token && !has_few_tokens(mask);
  return walks ? narrowing.walk_trie() : narrowing.check_each_token();
}

}  // namespace cfg
