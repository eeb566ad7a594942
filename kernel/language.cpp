#include "language.hpp"

#include "budget.hpp"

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

Language::~Language() = default;

bool Language::has_sentences() {
  State state = start();
  if (state.term->kind == Kind::nothing) return false;
  if (state.term->nullable() || !(may_strand_ || state.opening)) return true;
  std::vector<uint32_t> mask(vocabulary_->words());
  fill(state, mask);
  return std::ranges::any_of(mask, [](uint32_t word) { return word != 0; });
}

std::vector<ReferenceMove> Language::reference_moves(Term* term) {
  std::vector<ReferenceMove> moves;
  if (!term->opens_with_token) return moves;
  for (auto [reader, rest] : engine_.parser.token_branches(term)) {
    if (reader->kind == Kind::token) {
      moves.push_back({&references_[reader->min], utf8::boundary, rest});
      continue;
    }
    // A `mid_character` wraps a whole state, so nothing follows it.
    for (auto inner : engine_.parser.token_branches(reader->left))
      moves.push_back(
          {&references_[inner.reader->min], static_cast<uint8_t>(reader->min), inner.rest});
  }
  return moves;
}

State Language::advance(State state, uint32_t token, std::span<const ReferenceMove> moves) {
  Terms& terms = engine_.terms;
  Role role = vocabulary_->role(token);
  if (role == Role::end) return {state.term->nullable() ? terms.empty() : terms.nothing(), false};

  Term* next = advance_as_text(state, token);
  for (auto [reference, before, rest] : moves) {
    uint8_t after = reference->match(before, token);
    if (after == utf8::invalid || !can_finish(rest, after)) continue;
    if (after != utf8::boundary) rest = terms.mid_character(rest, after);
    next = next == terms.nothing() ? rest : terms.choice(next, rest);
  }
  return {next, state.opening && role != Role::text};
}

Term* Language::advance_as_text(State state, uint32_t token) {
  if (vocabulary_->role(token) != Role::text || std::ranges::binary_search(hidden_, token))
    return engine_.terms.nothing();
  Term* next = engine_.parser.step(state.term, vocabulary_->bytes(token, state.opening));
  return can_finish(next, utf8::boundary) ? next : engine_.terms.nothing();
}

void Language::fill(State state, Bitmask mask) {
  Masker& masker = vocabulary_->masker(state.opening);
  if (may_strand_) {
    speller().fill(state.term, masker.trie(), mask, vocabulary_->words());
  } else {
    masker.fill(state.term, mask, backoff_);
    // An opening token may be spelled as nothing: a lone space that the decoder strips.
    if (state.opening)
      for (uint32_t token : masker.trie().tokens(0, 1)) allow(mask, token);
  }
  for (uint32_t token : hidden_) forbid(mask, token);

  for (const ReferenceMove& move : reference_moves(state.term))
    for (uint8_t after = 0; after < utf8::state_count; ++after)
      if (const TokenSet& set = move.outcomes()[after];
          !set.empty() && can_finish(move.rest, after))
        set.add_to(mask);
  if (state.term->nullable())
    for (uint32_t token : vocabulary_->end_tokens()) allow(mask, token);
}

bool Language::can_finish(Term* term, uint8_t utf8_state) {
  if (utf8_state == utf8::boundary && !may_strand_) return true;
  if (utf8_state != utf8::boundary && !term->opens_with_token) return false;
  return speller().can_finish(term, utf8_state);
}

Budget& Language::budget() {
  if (!budget_) budget_ = std::make_unique<Budget>(*this);
  return *budget_;
}

Speller& Language::speller() {
  if (!speller_)
    speller_ =
        std::make_unique<Speller>(engine_, vocabulary_->spellings(hidden_, false), references_);
  return *speller_;
}

}  // namespace cfg
