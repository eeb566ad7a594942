#include "matcher/narrowing.hpp"

namespace cfg {

namespace {

// Returns characters that all lead from `state` to one state, and from that to one state, and so
// on.
CharClasses loop_classes(Engine& engine, Term* state) {
  if (state->self_loops) return state->self_loops;
  const Term *loop = state, *tail = nullptr;
  for (; loop->kind == Kind::concat; loop = loop->left) tail = loop->right;
  if (!loop->repeats_a_class() || (tail && tail->nullable())) return 0;
  Term* star = engine.terms.repeat(loop->left, 0, unbounded);
  engine.parser.find_self_loops(star);
  CharClasses classes = star->self_loops;
  if (tail) tail->first.for_each([&](uint8_t byte) { classes &= ~class_of[byte]; });
  return classes;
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
        judge_(judge) {}

  bool run() {
    std::vector<Level> path(trie_.height() + 1, {state_.term, 0});
    check_tokens(0, path[0]);
    for (uint32_t i = 1; i < trie_.size();) {
      const Trie::Node& node = trie_[i];
      const Level& above = path[node.depth - 1];
      Level& here = path[node.depth];
      here.classes = above.classes | class_of[node.byte];
      engine_.store.meter.spend(1 + above.term->options.size() / 8);
      if (!above.term->first.contains(node.byte) ||
          judge_.allows_subtree(above.classes, above.term, node) || decides_by_loop(above, i) ||
          (here.term = engine_.parser.step(above.term, node.byte))->kind == Kind::nothing) {
        i = node.end;
        continue;
      }
      if (here.term == above.term && !here.term->self_loops_known) {
        engine_.parser.find_self_loops(here.term);
        loops_.clear();
      }
      check_tokens(i++, here);
    }
    return has_narrowed_;
  }

 private:
  struct Level {
    Term* term;
    CharClasses classes;  // of the bytes on the path
  };

  // A Loop has the verdict on the tokens that have up to `length` more characters of `classes`.
  struct Loop {
    CharClasses classes = 0;
    uint8_t sample = 0;    // one of those characters
    Term* last = nullptr;  // the state after `length` of them, or null if the verdict changes there
    uint32_t length = 0;
    bool verdict = true;
  };

  bool is_candidate(uint32_t token) const {
    return is_allowed(mask_, token) && language_.vocabulary().role(token) != Role::end;
  }

  void remove(uint32_t token) {
    forbid(mask_, token);
    has_narrowed_ = true;
  }

  void check_tokens(uint32_t node, const Level& level) {
    for (uint32_t token : trie_.tokens(node, node + 1)) {
      if (!is_candidate(token)) continue;
      const State next =
          moves_.empty() ? State{level.term, false} : language_.advance(state_, token, moves_);
      if (!judge_.allows(level.classes, next)) remove(token);
    }
  }

  // Checks the whole subtree of `top` at once if it can, and returns whether it did.
  bool decides_by_loop(const Level& above, uint32_t top) {
    const Trie::Node& node = trie_[top];
    if (node.has_fragments || node.height == Slice::unlimited || !moves_.empty() ||
        language_.may_reach_dead_end())
      return false;
    const CharClasses least = above.classes | class_of[node.byte];
    const uint32_t kind = judge_.kind_of(least);
    if (kind != judge_.kind_of(least | node.classes)) return false;
    Loop& loop = loop_of(above.term, kind);
    if (node.classes & ~loop.classes) return false;
    while (loop.last && loop.length < node.height) extend(loop, least);
    if (loop.length < node.height) return false;
    if (!loop.verdict)
      for (uint32_t token : trie_.tokens(top, node.end))
        if (is_candidate(token)) remove(token);
    return true;
  }

  Loop& loop_of(Term* state, uint32_t kind) {
    auto [known, is_new] = loops_.try_emplace({state, kind});
    Loop& loop = known.value();
    if (!is_new) return loop;
    const CharClasses classes = loop_classes(engine_, state);
    if (!(classes & ~non_ascii)) return loop;
    uint8_t sample = 0;
    while (!(class_of[sample] & classes)) ++sample;
    return loop = {classes, sample, state};
  }

  void extend(Loop& loop, CharClasses classes) {
    Term* next = engine_.parser.step(loop.last, loop.sample);
    if (next->kind == Kind::nothing || (next == loop.last && loop.length > 0)) {
      loop.length = unbounded;  // the verdict holds for all longer tokens
      return;
    }
    const bool verdict = judge_.allows(classes, {next, false});
    if (loop.length > 0 && verdict != loop.verdict)
      loop.last = nullptr;
    else
      loop.last = next, loop.verdict = verdict, ++loop.length;
  }

  Language& language_;
  Engine& engine_;
  const Trie& trie_;
  const State state_;
  const std::vector<ReferenceMove> moves_;
  const Bitmask mask_;
  Judge& judge_;
  Map<std::pair<Term*, uint32_t>, Loop> loops_;  // for each state and kind of token
  bool has_narrowed_ = false;
};

}  // namespace

bool narrow_text_tokens(Language& language, State state, Bitmask mask, Judge& judge) {
  return Narrowing(language, state, mask, judge).run();
}

}  // namespace cfg
