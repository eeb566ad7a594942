// A grammar over the tokens of one vocabulary: which tokens a state allows, and where they lead.
#pragma once

#include <memory>

#include "compile/grammar.hpp"
#include "matcher/dead_end_checker.hpp"

namespace cfg {

class TokenBudget;

struct State {
  Term* term;    // what may still follow
  bool opening;  // the next token of text would be the first, which the vocabulary spells otherwise

  bool operator==(const State&) const = default;
  size_t hash() const { return mix(opening, term); }
};

// A token reference that can come next.
struct ReferenceMove {
  TokenReference* reference;
  uint8_t utf8_state;  // before it
  Term* continuation;

  const TokenReference::Outcomes& outcomes() const { return reference->outcomes(utf8_state); }
};

class Language {
 public:
  Language(Engine& engine, const Grammar& grammar, std::shared_ptr<Vocabulary> vocabulary,
           const std::vector<TokenReference::Description>& references);
  ~Language();

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  Masker& masker(State state) const { return vocabulary_->masker(state.opening); }
  Engine& engine() const { return engine_; }
  State start() const { return {start_.get(), vocabulary_->has_opening()}; }
  TokenBudget& budget();

  // Whether some states have sentences that no tokens spell.
  bool may_reach_dead_end() const { return may_reach_dead_end_; }

  // Whether the vocabulary can spell any sentence.
  bool has_sentences();

  std::vector<ReferenceMove> reference_moves(Term* term);

  // The term is `nothing` if the token is not allowed. After an end token, only end tokens are.
  State advance(State state, uint32_t token, std::span<const ReferenceMove> moves);

  // For a token of text whose bytes lead to `next`.
  bool allows_as_text(uint32_t token, Term* next);

  void fill(State state, Bitmask mask);

 private:
  void fill_with_text(State state, Bitmask mask);
  bool can_finish_from_opening(Term* start);
  bool can_finish(Term* term, uint8_t utf8_state);
  DeadEndChecker& dead_end_checker();

  Engine& engine_;
  std::shared_ptr<Vocabulary> vocabulary_;
  std::vector<TokenReference> references_;
  std::vector<uint32_t> reserved_;  // text tokens that the grammar names, and so are not text to it
  Pin start_;
  bool may_reach_dead_end_ = false;
  Backoff backoff_;
  std::unique_ptr<DeadEndChecker> dead_end_checker_;
  std::unique_ptr<TokenBudget> budget_;
};

}  // namespace cfg
