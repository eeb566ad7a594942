#include "matcher/token_budget.hpp"

namespace cfg {

namespace {

// Applies `Masker::widen_frame` to the top frames of a state, unless the state is deeply nested or
// has many alternatives.
Term* widen_top_frames(Term* state, Masker& masker, Terms& terms, int depth = 0) {
  if (depth > 4 || state->options.size() > 8) return state;
  auto widen = [&](Term* part) { return widen_top_frames(part, masker, terms, depth + 1); };
  if (state->kind == Kind::concat) return terms.concat(widen(state->left), state->right);
  if (state->kind != Kind::choice) return masker.widen_frame(state);
  std::vector<Term*> options;
  for (Term* option : state->options) options.push_back(widen(option));
  return terms.choice(options);
}

}  // namespace

// A Pass holds the working data for one check of all the tokens that a state allows.
struct TokenBudget::Pass {
  State state;
  std::vector<ReferenceMove> moves;
  uint32_t left;  // the tokens that are left after the one being checked
  Bitmask mask;
  uint32_t max_cost = 0;
  State last{};  // the last state for which `record_cost` computed a cost
  uint32_t last_cost = 0;
};

TokenBudget::TokenBudget(Language& language)
    : Cache(language.engine().store), language_(language), counter_(language) {}

uint32_t TokenBudget::cost(State state, uint32_t left) {
  uint32_t length = state.term->shortest;
  if (state.opening || language_.may_reach_dead_end()) return counter_.count(state);
  if (bytes_suffice(length, left)) return length;
  const uint32_t sum = state.term->in_container ? counter_.sum_of_parts(state.term) : unbounded;
  return sum <= left ? sum : counter_.count(state);
}

bool TokenBudget::narrow(State state, uint32_t left, uint32_t peak, Bitmask mask) {
  if (left == 0) {
    bool lost = false;
    for_each_allowed(mask, [&](uint32_t token) {
      if (language_.vocabulary().role(token) == Role::end) return;
      forbid(mask, token);
      lost = true;
    });
    return lost;
  }
  if (all_fit(state, left - 1, peak)) return false;
  if (!max_costs_.count(state)) store_.charge(64);
  Pass pass{state, language_.reference_moves(state.term), left - 1, mask};
  check_text(pass);
  check_references(pass);
  max_costs_[state] = pass.max_cost;
  return pass.max_cost > pass.left;
}

bool TokenBudget::all_fit_by_memo(State state, uint32_t left) {
  if (auto known = max_costs_.find(state); known != max_costs_.end()) return known->second <= left;
  if (language_.may_reach_dead_end()) return false;
  // Inside a bounded repetition every step is a new state. Widen the bounds that no token can
  // reach, so that states hit the cache. This does not change the length of any shortest
  // completion.
  Term* widened = widen_top_frames(state.term, language_.masker(state), language_.engine().terms);
  return widened != state.term && max_length_after({widened, state.opening}) <= left;
}

uint32_t TokenBudget::max_length_after(State state) {
  if (auto known = max_lengths_after_.find(state); known != max_lengths_after_.end())
    return known->second;
  std::vector<uint32_t> mask(language_.vocabulary().words());
  language_.fill(state, mask);
  Pass pass{state, language_.reference_moves(state.term), unbounded, mask};
  check_text(pass);
  check_references(pass);
  store_.charge(64);
  return max_lengths_after_[state] = pass.last.term ? unbounded : pass.max_cost;
}

// Checks the text tokens by walking the trie. It skips each subtree whose tokens all clearly fit.
void TokenBudget::check_text(Pass& pass) {
  Parser& parser = language_.engine().parser;
  const Trie& trie = language_.masker(pass.state).trie();
  std::vector<Term*> path(trie.height() + 1, pass.state.term);
  auto fits_by_bytes = [&](uint32_t length) {
    if (!bytes_suffice(length, pass.left)) return false;
    pass.max_cost = std::max(pass.max_cost, length);
    return true;
  };

  // If every token below `node` leads back to `term`, one check decides the whole subtree.
  auto fits_by_self_loops = [&](Term* term, const Trie::Node& node) {
    if (!term->loops_over(node.classes) || node.classes & non_ascii || !pass.moves.empty() ||
        language_.may_reach_dead_end())
      return false;
    return fits_by_bytes(term->shortest) || record_cost(pass, {term, false});
  };

  for (uint32_t i = 0; i < trie.size();) {
    const Trie::Node& node = trie[i];
    store_.meter.spend(1 + (i ? path[node.depth - 1]->options.size() / 8 : 0));
    Term*& term = path[node.depth];
    if (i > 0) {
      Term* before = path[node.depth - 1];
      if (!before->first.contains(node.byte) || fits_by_bytes(length_after_loop(before, node)) ||
          fits_by_self_loops(before, node) ||
          (term = parser.step(before, node.byte))->kind == Kind::nothing) {
        i = node.end;
        continue;
      }
      if (term == before) parser.find_self_loops(term);
    }
    for (uint32_t token : trie.tokens(i, i + 1)) {
      if (fits_by_bytes(term->shortest) || !is_allowed(pass.mask, token) ||
          language_.vocabulary().role(token) == Role::end)
        continue;
      check_token(pass, token,
                  pass.moves.empty() ? State{term, false}
                                     : language_.advance(pass.state, token, pass.moves));
    }
    ++i;
  }
}

void TokenBudget::check_references(Pass& pass) {
  for (const ReferenceMove& move : pass.moves) {
    for (uint8_t after = 0; after < utf8::state_count; ++after) {
      uint32_t length = move.continuation->shortest;
      if (after == utf8::boundary && !pass.state.opening && bytes_suffice(length, pass.left)) {
        pass.max_cost = std::max(pass.max_cost, length);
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

void TokenBudget::check_token(Pass& pass, uint32_t token, State next) {
  if (!record_cost(pass, next)) forbid(pass.mask, token);
}

bool TokenBudget::record_cost(Pass& pass, State next) {
  if (std::exchange(pass.last, next) != next) pass.last_cost = cost(next, pass.left);
  pass.max_cost = std::max(pass.max_cost, pass.last_cost);
  return pass.last_cost <= pass.left;
}

void TokenBudget::drop() {
  max_costs_ = {};
  max_lengths_after_ = {};
}

}  // namespace cfg
