#include "matcher/budget.hpp"

namespace cfg {

namespace {

// A length that finishes `term` after any token below `node`, if a loop at its head reads them all.
uint32_t length_after_loop(Term* const& term, const Trie::Node& node) {
  if (!term->sure.contains(node.classes, node.height)) return unbounded;
  for (const Term* option :
       term->kind == Kind::choice ? std::span<Term* const>(term->options) : std::span(&term, 1)) {
    const Term* head = option->head();
    if (head->kind == Kind::repeat &&
        Stretch{head->left->singles, Stretch::at_most(head->max)}.contains(node.classes,
                                                                           node.height))
      return capped(uint64_t{option->shortest} + utf8::longest_rest);
  }
  return unbounded;
}

// Drops the far counts from the top frames of a simple state.
Term* without_far_counts(Term* state, Masker& masker, Terms& terms, int depth = 0) {
  if (depth > 4 || state->options.size() > 8) return state;
  auto inside = [&](Term* part) { return without_far_counts(part, masker, terms, depth + 1); };
  if (state->kind == Kind::concat) return terms.concat(inside(state->left), state->right);
  if (state->kind != Kind::choice) return masker.without_far_count(state);
  std::vector<Term*> options;
  for (Term* option : state->options) options.push_back(inside(option));
  return terms.choice(options);
}

}  // namespace

// One look at all the tokens of a state.
struct Budget::Pass {
  State state;
  std::vector<ReferenceMove> moves;
  uint32_t left;  // after the token
  Bitmask mask;
  uint32_t most_needed = 0;
  State last{};  // the last whose length in bytes did not settle it
  uint32_t last_need = 0;
};

Budget::Budget(Language& language)
    : Cache(language.engine().store), language_(language), finisher_(language) {}

// With a margin, so that the answer stays good while the budget runs down.
bool Budget::bytes_suffice(uint32_t length, uint32_t left) const {
  return !language_.may_strand() && length <= left - left / 4;
}

uint32_t Budget::need(State state, uint32_t left) {
  uint32_t length = state.term->shortest;
  return !state.opening && bytes_suffice(length, left) ? length : finisher_.count(state);
}

bool Budget::narrow(State state, uint32_t left, Bitmask mask) {
  if (left == 0) {
    bool lost = false;
    for_each_allowed(mask, [&](uint32_t token) {
      if (language_.vocabulary().role(token) == Role::end) return;
      forbid(mask, token);
      lost = true;
    });
    return lost;
  }
  auto known = most_needed_.find(state);
  if (known != most_needed_.end() && known->second < left) return false;
  if (known == most_needed_.end()) {
    // A count makes each step a new state, but a far one changes no length.
    if (!language_.may_strand()) {
      Term* steady =
          without_far_counts(state.term, language_.masker(state), language_.engine().terms);
      if (steady != state.term && longest_after({steady, state.opening}) < left) return false;
    }
    store_.charge(64);
  }

  Pass pass{state, language_.reference_moves(state.term), left - 1, mask};
  check_text(pass);
  check_references(pass);
  most_needed_[state] = pass.most_needed;
  return pass.most_needed > pass.left;
}

uint32_t Budget::longest_after(State state) {
  if (auto known = longest_after_.find(state); known != longest_after_.end()) return known->second;
  std::vector<uint32_t> mask(language_.vocabulary().words());
  language_.fill(state, mask);
  Pass pass{state, language_.reference_moves(state.term), unbounded, mask};
  check_text(pass);
  check_references(pass);
  store_.charge(64);
  return longest_after_[state] = pass.last.term ? unbounded : pass.most_needed;
}

void Budget::check_text(Pass& pass) {
  Parser& parser = language_.engine().parser;
  const Trie& trie = language_.masker(pass.state).trie();
  std::vector<Term*> path(trie.height() + 1, pass.state.term);
  auto settled_by = [&](uint32_t length) {
    if (!bytes_suffice(length, pass.left)) return false;
    pass.most_needed = std::max(pass.most_needed, length);
    return true;
  };

  // All the tokens below `node` lead to `term` itself.
  auto settled_by_loops = [&](Term* term, const Trie::Node& node) {
    if (!term->loops_over(node.classes) || node.classes & non_ascii || !pass.moves.empty() ||
        language_.may_strand())
      return false;
    return settled_by(term->shortest) || record_need(pass, {term, false});
  };

  for (uint32_t i = 0; i < trie.size();) {
    const Trie::Node& node = trie[i];
    store_.meter.spend(1 + (i ? path[node.depth - 1]->options.size() / 8 : 0));
    Term*& term = path[node.depth];
    if (i > 0) {
      Term* before = path[node.depth - 1];
      if (!before->first.contains(node.byte) || settled_by(length_after_loop(before, node)) ||
          settled_by_loops(before, node) ||
          (term = parser.step(before, node.byte))->kind == Kind::nothing) {
        i = node.end;
        continue;
      }
      if (term == before) parser.find_loops(term);
    }
    for (uint32_t token : trie.tokens(i, i + 1)) {
      if (settled_by(term->shortest) || !is_allowed(pass.mask, token)) continue;
      check_token(pass, token,
                  pass.moves.empty() ? State{term, false}
                                     : language_.advance(pass.state, token, pass.moves));
    }
    ++i;
  }
}

void Budget::check_references(Pass& pass) {
  for (const ReferenceMove& move : pass.moves) {
    for (uint8_t after = 0; after < utf8::state_count; ++after) {
      uint32_t length = move.rest->shortest;
      if (after == utf8::boundary && !pass.state.opening && bytes_suffice(length, pass.left)) {
        pass.most_needed = std::max(pass.most_needed, length);
        continue;
      }
      move.outcomes()[after].for_each([&](uint32_t token) {
        store_.meter.spend(16);
        if (is_allowed(pass.mask, token))
          check_token(pass, token, language_.advance(pass.state, token, pass.moves));
      });
    }
  }
}

void Budget::check_token(Pass& pass, uint32_t token, State next) {
  if (!record_need(pass, next)) forbid(pass.mask, token);
}

bool Budget::record_need(Pass& pass, State next) {
  if (std::exchange(pass.last, next) != next) pass.last_need = need(next, pass.left);
  pass.most_needed = std::max(pass.most_needed, pass.last_need);
  return pass.last_need <= pass.left;
}

void Budget::drop() {
  most_needed_ = {};
  longest_after_ = {};
}

}  // namespace cfg
