#include "matcher/language.hpp"

#include "matcher/reserve.hpp"

namespace cfg {

Language::Language(Engine& engine, const Grammar& grammar,
                   std::shared_ptr<const Vocabulary> vocabulary, std::shared_ptr<Maskers> maskers,
                   const std::vector<TokenReference::Description>& references)
    : engine_(engine),
      vocabulary_(std::move(vocabulary)),
      maskers_(std::move(maskers)),
      reserved_(vocabulary_->ends_in_trie()),
      start_(grammar.compiled().start) {
  for (const auto& description : references)
    references_.emplace_back(engine.store.meter, *vocabulary_, description);
  for (const TokenReference& reference : references_)
    for (uint32_t token : reference.listed_ids())
      if (vocabulary_->role(token) == Role::text) reserved_.push_back(token);
  std::ranges::sort(reserved_);

  Alphabet alphabet = reserved_ == vocabulary_->ends_in_trie()
                          ? vocabulary_->alphabet()
                          : vocabulary_->table()->alphabet_without(reserved_);
  auto can_match = [&](uint32_t number) {
    TokenReference& reference = references_.at(number);
    if (!reference.outcomes(utf8::boundary)[utf8::boundary].empty()) return true;
    // The reference matches at most fragments of characters, so whether it can match depends on the
    // tokens around it.
    for (uint8_t state = 0; state < utf8::state_count; ++state)
      if (!std::ranges::all_of(reference.outcomes(state), &TokenSet::empty))
        return may_reach_dead_end_ = true;
    return false;
  };
  Compiled compiled =
      alphabet.has_all(grammar.compiled().bytes) && references_.empty()
          ? grammar.compiled()
          : compile(engine, grammar.program(), grammar.embedded(), alphabet, can_match);
  start_ = compiled.start;
  has_captures_ = compiled.has_captures;
  if (has_captures_)
    tokens_past_captures_ = vocabulary_->table()->tokens_past_captures(compiled.foresight);
  may_reach_dead_end_ |= compiled.bytes.intersects(alphabet.non_standalone);
}

Language::~Language() = default;

bool Language::has_sentences() {
  State state = start();
  return state.opening
             ? can_finish_from_opening(state.term)
             : state.term->kind != Kind::nothing && can_finish(state.term, utf8::boundary);
}

// Whether some tokens complete `start`, when the first text token is read by its opening bytes.
bool Language::can_finish_from_opening(Term* start) {
  std::vector<uint32_t> mask(vocabulary_->words());
  Set<Term*> seen{{start, {}}};
  for (std::vector<Term*> todo{start}; !todo.empty();) {
    Term* term = todo.back();
    todo.pop_back();
    if (term->nullable()) return true;
    if (term->kind == Kind::nothing) continue;
    engine_.store.meter.spend(mask.size());
    fill_with_text({term, true}, mask);
    if (std::ranges::any_of(mask, [](uint32_t word) { return word != 0; })) return true;
    for (const ReferenceMove& move : reference_moves(term)) {
      for (uint8_t after = 0; after < utf8::state_count; ++after) {
        bool text = false, special = false;
        move.outcomes()[after].for_each([&](uint32_t token) {
          (vocabulary_->role(token) == Role::text ? text : special) = true;
        });
        if (text && can_finish(move.continuation, after)) return true;
        if (special && seen.try_emplace(move.continuation).second)
          todo.push_back(move.continuation);
      }
    }
  }
  return false;
}

std::vector<ReferenceMove> Language::reference_moves(Term* term) {
  std::vector<ReferenceMove> moves;
  if (!term->starts_with_token) return moves;
  for (auto [head, continuation] : engine_.parser.token_branches(term)) {
    if (head->kind == Kind::token) {
      moves.push_back({&references_[head->min], utf8::boundary, continuation});
      continue;
    }
    // A `mid_character` wraps a whole state, so nothing follows it.
    for (auto inner : engine_.parser.token_branches(head->left))
      moves.push_back(
          {&references_[inner.head->min], static_cast<uint8_t>(head->min), inner.continuation});
  }
  return moves;
}

State Language::advance(State state, uint32_t token, std::span<const ReferenceMove> moves,
                        const History* history) {
  Terms& terms = engine_.terms;
  Role role = vocabulary_->role(token);
  if (role == Role::end) return {state.term->nullable() ? terms.empty() : terms.nothing(), false};

  const bool opening = state.opening && role != Role::text;
  Term* next = terms.nothing();
  if (role == Role::text) {
    std::string_view text = vocabulary_->bytes(token, state.opening);
    next = history ? engine_.parser.captures().read(state.term, text, *history)
                   : engine_.parser.step(state.term, text);
  }
  if (!allows_as_text(token, next)) next = terms.nothing();
  std::vector<ReferenceMove> resolved_moves;
  auto takes_token = [&](const ReferenceMove& move) {
    return move.reference->match(move.utf8_state, token) != utf8::invalid;
  };
  // Resolving reads the whole key, so it waits for the token that ends the key.
  if (history && state.term->starts_with_capture && std::ranges::any_of(moves, takes_token))
    moves = resolved_moves =
        reference_moves(engine_.parser.captures().before_token(state.term, *history));
  for (auto [reference, before, continuation] : moves) {
    uint8_t after = reference->match(before, token);
    if (after == utf8::invalid ||
        !(opening ? can_finish_from_opening(continuation) : can_finish(continuation, after)))
      continue;
    if (after != utf8::boundary) continuation = terms.mid_character(continuation, after);
    next = next == terms.nothing() ? continuation : terms.choice(next, continuation);
  }
  return {next, opening};
}

bool Language::allows_as_text(uint32_t token, Term* next) {
  return next->kind != Kind::nothing && !is_reserved(token) && can_finish(next, utf8::boundary);
}

uint32_t Language::fill(State state, Bitmask mask) {
  const uint32_t peak = fill_with_text(state, mask);
  for (const ReferenceMove& move : reference_moves(state.term)) {
    for (uint8_t after = 0; after < utf8::state_count; ++after) {
      const TokenSet& set = move.outcomes()[after];
      if (set.empty()) continue;
      bool for_text = can_finish(move.continuation, after);
      bool for_special = state.opening && after == utf8::boundary
                             ? can_finish_from_opening(move.continuation)
                             : for_text;
      if (for_text && for_special)
        set.add_to(mask);
      else if (for_text || for_special)
        set.for_each([&](uint32_t token) {
          if ((vocabulary_->role(token) == Role::text) == for_text) allow(mask, token);
        });
    }
  }
  if (state.term->nullable())
    for (uint32_t token : vocabulary_->end_tokens()) allow(mask, token);
  return state.term->starts_with_token ? unbounded : peak;
}

uint32_t Language::fill_with_text(State state, Bitmask mask) {
  uint32_t peak = unbounded;
  Masker& masker = maskers_->get(state.opening);
  if (may_reach_dead_end_) {
    dead_end_checker().fill(state.term, masker.trie(), mask, vocabulary_->words());
  } else {
    peak = std::max(masker.fill(state.term, mask, backoff_), state.term->shortest);
    // A token may have no opening bytes at all, such as a single space that the decoder strips.
    if (state.opening)
      for (uint32_t token : masker.trie().tokens(0, 1)) allow(mask, token);
  }
  for (uint32_t token : reserved_) forbid(mask, token);
  return peak;
}

bool Language::can_finish(Term* term, uint8_t utf8_state) {
  if (utf8_state == utf8::boundary && !may_reach_dead_end_) return true;
  if (utf8_state != utf8::boundary && !term->starts_with_token) return false;
  return dead_end_checker().can_finish(term, utf8_state);
}

TokenBudget& Language::budget() {
  if (!budget_) budget_ = std::make_unique<TokenBudget>(*this);
  return *budget_;
}

Reserve& Language::reserve() {
  if (!reserve_) reserve_ = std::make_unique<Reserve>(*this, budget());
  return *reserve_;
}

DeadEndChecker& Language::dead_end_checker() {
  if (!dead_end_checker_)
    dead_end_checker_ = std::make_unique<DeadEndChecker>(
        engine_, vocabulary_->table()->text_tokens(reserved_, false), references_);
  return *dead_end_checker_;
}

}  // namespace cfg
