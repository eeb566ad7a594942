#include "matcher/token_budget.hpp"

#include "matcher/narrowing.hpp"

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

// A Pass is one check of all the tokens that a state allows.
class TokenBudget::Pass final : public Judge {
 public:
  // `left` is the tokens that are left after the one being checked.
  Pass(TokenBudget& budget, uint32_t left) : budget_(budget), left_(left) {}

  bool narrow(State state, Bitmask mask) {
    const bool narrowed = narrow_text_tokens(budget_.language_, state, mask, *this);
    return narrow_references(state, mask) || narrowed;
  }

  bool allows(CharClasses, State next) override {
    if (!next.opening && fits_by_bytes(next.term->shortest)) return true;
    if (std::exchange(last_, next) != next) last_cost_ = budget_.cost(next, left_);
    max_cost_ = std::max(max_cost_, last_cost_);
    return last_cost_ <= left_;
  }

  bool allows_subtree(CharClasses, Term* before, const Trie::Node& node) override {
    return fits_by_bytes(length_after_loop(before, node));
  }

  uint32_t max_cost() const { return max_cost_; }
  bool has_counted() const { return last_.term != nullptr; }

 private:
  bool fits_by_bytes(uint32_t length) {
    if (!budget_.bytes_suffice(length, left_)) return false;
    max_cost_ = std::max(max_cost_, length);
    return true;
  }

  bool narrow_references(State state, Bitmask mask) {
    Language& language = budget_.language_;
    const std::vector<ReferenceMove> moves = language.reference_moves(state.term);
    bool narrowed = false;
    for (const ReferenceMove& move : moves) {
      for (uint8_t after = 0; after < utf8::state_count; ++after) {
        if (after == utf8::boundary && !state.opening && fits_by_bytes(move.continuation->shortest))
          continue;
        move.outcomes()[after].for_each([&](uint32_t token) {
          budget_.store_.meter.spend(16);
          if (!is_allowed(mask, token) || allows(0, language.advance(state, token, moves))) return;
          forbid(mask, token);
          narrowed = true;
        });
      }
    }
    return narrowed;
  }

  TokenBudget& budget_;
  const uint32_t left_;
  uint32_t max_cost_ = 0;
  State last_{};  // the last state whose cost was computed
  uint32_t last_cost_ = 0;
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
  Pass pass(*this, left - 1);
  const bool narrowed = pass.narrow(state, mask);
  max_costs_[state] = pass.max_cost();
  return narrowed;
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
  Pass pass(*this, unbounded);
  pass.narrow(state, mask);
  store_.charge(64);
  return max_lengths_after_[state] = pass.has_counted() ? unbounded : pass.max_cost();
}

void TokenBudget::drop() {
  max_costs_ = {};
  max_lengths_after_ = {};
}

}  // namespace cfg
