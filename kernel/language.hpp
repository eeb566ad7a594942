// A grammar over the tokens of one vocabulary: which tokens a state allows, and where they lead.
#pragma once

#include <memory>

#include "grammar.hpp"
#include "speller.hpp"

namespace cfg {

// `opening` is true until the first token of text: see `Vocabulary`.
class Language {
 public:
  Language(Engine& engine, const Grammar& grammar, std::shared_ptr<Vocabulary> vocabulary,
           std::vector<TokenReference> references);

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  Engine& engine() const { return engine_; }
  Term* start() const { return start_.get(); }

  // Whether the vocabulary can spell any sentence.
  bool has_sentences();

  // `nothing` if the token is not allowed. After an end token, only end tokens are.
  Term* advance(Term* state, bool opening, uint32_t token);

  void fill(Term* state, bool opening, Bitmask mask);

 private:
  Term* advance_as_text(Term* state, bool opening, uint32_t token);
  bool can_finish(Term* state, uint8_t utf8_state);
  Speller& speller();

  template <class Visit>
  void for_each_reference(Term* state, Visit visit);

  Engine& engine_;
  std::shared_ptr<Vocabulary> vocabulary_;
  std::vector<TokenReference> references_;
  std::vector<uint32_t> hidden_;  // text tokens that the grammar names, and so are not text to it
  Pin start_;
  bool may_strand_ = false;  // some states have sentences that no tokens spell
  std::unique_ptr<Speller> speller_;
};

}  // namespace cfg
