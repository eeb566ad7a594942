#include "language.hpp"

namespace cfg {

Language::Language(Engine& engine, const Grammar& grammar, std::shared_ptr<Vocabulary> vocabulary,
                   std::vector<TokenReference> references)
    : engine_(engine),
      vocabulary_(std::move(vocabulary)),
      references_(std::move(references)),
      start_(grammar.compiled().start) {
  for (const TokenReference& reference : references_)
    for (uint32_t token : reference.named())
      if (vocabulary_->role(token) == Role::text) hidden_.push_back(token);
  std::ranges::sort(hidden_);

  Alphabet alphabet =
      hidden_.empty() ? vocabulary_->alphabet() : vocabulary_->alphabet_without(hidden_);
  auto can_match = [&](uint32_t number) {
    TokenReference& reference = references_.at(number);
    if (!reference.outcomes(utf8::boundary)[utf8::boundary].empty()) return true;
    // It has only parts of characters, if anything, so it depends on its neighbours.
    for (uint8_t state = 0; state < utf8::state_count; ++state)
      if (!std::ranges::all_of(reference.outcomes(state), &TokenSet::empty))
        return may_strand_ = true;
    return false;
  };
  Compiled compiled = alphabet.has_all(grammar.compiled().bytes) && references_.empty()
                          ? grammar.compiled()
                          : compile(engine, grammar.program(), alphabet, can_match);
  start_ = compiled.start;
  may_strand_ |= compiled.bytes.intersects(alphabet.bound);
}

bool Language::has_sentences() {
  if (start()->kind == Kind::nothing) return false;
  if (start()->nullable() || !(may_strand_ || vocabulary_->has_opening())) return true;
  std::vector<uint32_t> mask(vocabulary_->words());
  fill(start(), /*opening=*/true, mask);
  return std::ranges::any_of(mask, [](uint32_t word) { return word != 0; });
}

// Calls `visit(reference, utf8_state, rest)` for each token reference that can come next.
template <class Visit>
void Language::for_each_reference(Term* state, Visit visit) {
  if (!state->opens_with_token) return;
  for (auto [reader, rest] : engine_.parser.token_branches(state)) {
    if (reader->kind == Kind::token) {
      visit(references_[reader->min], utf8::boundary, rest);
      continue;
    }
    // A `mid_character` wraps a whole state, so nothing follows it.
    for (auto inner : engine_.parser.token_branches(reader->left))
      visit(references_[inner.reader->min], static_cast<uint8_t>(reader->min), inner.rest);
  }
}

Term* Language::advance(Term* state, bool opening, uint32_t token) {
  Terms& terms = engine_.terms;
  if (vocabulary_->role(token) == Role::end)
    return state->nullable() ? terms.empty() : terms.nothing();

  Term* next = advance_as_text(state, opening, token);
  for_each_reference(state, [&](TokenReference& reference, uint8_t before, Term* rest) {
    uint8_t after = reference.match(before, token);
    if (after != utf8::invalid && can_finish(rest, after))
      next = terms.choice(next, after == utf8::boundary ? rest : terms.mid_character(rest, after));
  });
  return next;
}

Term* Language::advance_as_text(Term* state, bool opening, uint32_t token) {
  if (vocabulary_->role(token) != Role::text || std::ranges::binary_search(hidden_, token))
    return engine_.terms.nothing();
  Term* next = engine_.parser.step(state, vocabulary_->bytes(token, opening));
  return can_finish(next, utf8::boundary) ? next : engine_.terms.nothing();
}

void Language::fill(Term* state, bool opening, Bitmask mask) {
  Masker& masker = vocabulary_->masker(opening);
  if (may_strand_) {
    speller().fill(state, masker.trie(), mask, vocabulary_->words());
  } else {
    masker.fill(state, mask);
    // An opening token may be spelled as nothing: a lone space that the decoder strips.
    for (uint32_t token : masker.trie().tokens(0, 1)) allow(mask, token);
  }
  for (uint32_t token : hidden_) forbid(mask, token);

  for_each_reference(state, [&](TokenReference& reference, uint8_t before, Term* rest) {
    const TokenReference::Outcomes& outcomes = reference.outcomes(before);
    for (uint8_t after = 0; after < utf8::state_count; ++after)
      if (!outcomes[after].empty() && can_finish(rest, after)) outcomes[after].add_to(mask);
  });
  if (state->nullable())
    for (uint32_t token : vocabulary_->end_tokens()) allow(mask, token);
}

bool Language::can_finish(Term* state, uint8_t utf8_state) {
  if (utf8_state == utf8::boundary && !may_strand_) return true;
  if (utf8_state != utf8::boundary && !state->opens_with_token) return false;
  return speller().can_finish(state, utf8_state);
}

Speller& Language::speller() {
  if (!speller_)
    speller_ =
        std::make_unique<Speller>(engine_, vocabulary_->spellings(hidden_, false), references_);
  return *speller_;
}

}  // namespace cfg
