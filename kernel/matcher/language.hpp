// A Language is a grammar bound to one vocabulary. It says which tokens a state allows and which
// state each token leads to, for text tokens, token references and end tokens.
#pragma once

#include <memory>

#include "compile/grammar.hpp"
#include "matcher/dead_end_checker.hpp"

namespace cfg {

class Reserve;
class TokenBudget;

// A State is the position of a sequence in a language.
struct State {
  Term* term;    // the language of what may still follow
  bool opening;  // whether the next text token is read by its opening bytes; see `TokenTable`

  bool operator==(const State&) const = default;
  size_t hash() const { return mix(opening, term); }
};

// A ReferenceMove is a token reference that can come next, with what follows it.
struct ReferenceMove {
  TokenReference* reference;
  uint8_t utf8_state;  // the UTF-8 state before the token
  Term* continuation;

  const TokenReference::Outcomes& outcomes() const { return reference->outcomes(utf8_state); }
};

class Language {
 public:
  Language(Engine& engine, const Grammar& grammar, std::shared_ptr<const Vocabulary> vocabulary,
           std::shared_ptr<Maskers> maskers,
           const std::vector<TokenReference::Description>& references);
  ~Language();

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  Masker& masker(State state) const { return maskers_->get(state.opening); }
  Engine& engine() const { return engine_; }
  State start() const { return {start_.get(), vocabulary_->table()->has_opening()}; }
  TokenBudget& budget();
  Reserve& reserve();

  // Whether some states may have sentences that no sequence of tokens can write. If so, masks come
  // from the `DeadEndChecker` and not from the masker.
  bool may_reach_dead_end() const { return may_reach_dead_end_; }

  // Whether the vocabulary can write at least one sentence.
  bool has_sentences();

  std::vector<ReferenceMove> reference_moves(Term* term);

  // Returns the state after `token`, whose term is `nothing` if the token is not allowed. `moves`
  // must be the reference moves of `state`. After an end token, only end tokens are allowed.
  // Captures are resolved only if the `history` that led to `state` is given.
  State advance(State state, uint32_t token, std::span<const ReferenceMove> moves,
                const History* history = nullptr);

  bool has_captures() const { return has_captures_; }
  // The tokens that may be allowed only once captures are resolved, in ascending order.
  std::span<const LongToken> tokens_past_captures() const { return tokens_past_captures_; }

  bool is_reserved(uint32_t token) const { return std::ranges::binary_search(reserved_, token); }
  // Whether a text token is allowed, given that its bytes lead to the term `next`.
  bool allows_as_text(uint32_t token, Term* next);

  // Overwrites `mask` with all the tokens that `state` allows, regardless of any token budget.
  // Returns a bound on the bytes that complete the state after any of them, or `unbounded`.
  uint32_t fill(State state, Bitmask mask);

 private:
  uint32_t fill_with_text(State state, Bitmask mask);
  bool can_finish_from_opening(Term* start);
  bool can_finish(Term* term, uint8_t utf8_state);
  DeadEndChecker& dead_end_checker();

  Engine& engine_;
  std::shared_ptr<const Vocabulary> vocabulary_;
  std::shared_ptr<Maskers> maskers_;
  std::vector<TokenReference> references_;
  // The tokens of the trie that never match as text: end tokens, and those that a reference lists.
  std::vector<uint32_t> reserved_;
  Pin start_;
  bool may_reach_dead_end_ = false;
  bool has_captures_ = false;
  std::span<const LongToken> tokens_past_captures_;
  Backoff backoff_;
  std::unique_ptr<DeadEndChecker> dead_end_checker_;
  std::unique_ptr<TokenBudget> budget_;
  std::unique_ptr<Reserve> reserve_;
};

}  // namespace cfg
