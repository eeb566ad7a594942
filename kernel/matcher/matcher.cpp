#include "matcher/matcher.hpp"

namespace cfg {

Matcher::Step::Step(State state, Move move, std::string_view bytes, Runs runs,
                    std::shared_ptr<Step> before)
    : term(state.term),
      opening(state.opening),
      runs(runs),
      move(move),
      length(before ? before->length + 1 : 0),
      history{bytes, before ? &before->history : nullptr},
      previous(std::move(before)) {}

// Frees the list iteratively, because recursive destructors would overflow the stack on a long
// history.
Matcher::Step::~Step() {
  while (previous.use_count() == 1) previous = std::exchange(previous->previous, nullptr);
}

Matcher::Matcher(std::shared_ptr<Language> language, uint32_t budget)
    : language_(std::move(language)),
      last_(std::allocate_shared<Step>(Pool<Step>(), language_->start(), Move{}, "", Runs{},
                                       nullptr)),
      budget_(budget) {}

// This reads no term of its own engine, which another thread may be using.
Matcher Matcher::replayed_in(std::shared_ptr<Language> language) const {
  std::vector<const Step*> steps(length());
  for (const Step* step = last_.get(); step->previous; step = step->previous.get())
    steps[step->length - 1] = step;
  Matcher copy(language, budget_);
  copy.has_reserve_ = has_reserve_;
  for (const Step* step : steps) {
    language->engine().store.begin_step();
    language->engine().store.meter.spend(16);
    const State state = copy.last_->state();
    const State next =
        language->advance(state, step->move.token, language->reference_moves(state.term),
                          step->move.resolves_captures ? &copy.last_->history : nullptr);
    copy.last_ = std::allocate_shared<Step>(Pool<Step>(), next, step->move, step->history.bytes,
                                            step->runs, copy.last_);
  }
  return copy;
}

bool Matcher::is_complete_with(std::string_view text) const {
  Engine& engine = language_->engine();
  engine.store.begin_step();
  return engine.parser.captures().read(last_->term.get(), text, last_->history)->nullable();
}

bool Matcher::fill_at(const Step& step, Bitmask mask) const {
  language_->engine().store.begin_step();
  const State state = step.state();
  const uint32_t peak = language_->fill(state, mask);
  List<uint32_t> long_tokens;
  for (auto [token, prefix] : language_->tokens_past_captures())
    if (!prefix || is_allowed(mask, *prefix) || language_->is_reserved(*prefix) ||
        language_->may_reach_dead_end())
      long_tokens.push_back(token);
  bool narrowed = false;
  if (budget_ != unbounded) {
    const uint32_t left = tokens_left(step);
    narrowed = language_->budget().narrow(state, left, peak, mask);
    if (has_reserve_ && left > 0)
      narrowed |= language_->reserve().narrow({state, step.runs, left - 1}, peak, mask, !narrowed);
  }
  for (uint32_t token : long_tokens) {
    if (is_allowed(mask, token)) continue;
    State next = language_->advance(state, token, {}, &step.history);
    if (may_follow(step, next) && leaves_room(step, token, next))
      allow(mask, token);
    else
      narrowed |= next.term->kind != Kind::nothing;
  }
  return narrowed;
}

bool Matcher::may_follow(const Step& step, State next) const {
  if (next.term->kind == Kind::nothing) return false;
  uint32_t left = tokens_left(step);
  return budget_ == unbounded || (left > 0 && language_->budget().fits(next, left - 1));
}

bool Matcher::leaves_room(const Step& step, uint32_t token, State next) const {
  return !has_reserve_ ||
         language_->reserve().allows({step.state(), step.runs, tokens_left(step) - 1},
                                     language_->vocabulary().bytes(token, step.opening), next);
}

bool Matcher::advance(int64_t id) {
  const Vocabulary& vocabulary = language_->vocabulary();
  if (id < 0 || id >= vocabulary.size()) return false;
  uint32_t token = static_cast<uint32_t>(id);
  language_->engine().store.begin_step();
  State state = last_->state();
  const std::vector<ReferenceMove> moves = language_->reference_moves(state.term);
  State next = language_->advance(state, token, moves);
  Move move{token};
  const Role role = vocabulary.role(token);
  bool allowed = role == Role::end ? next.term->nullable()
                                   : may_follow(*last_, next) && leaves_room(*last_, token, next);

  // The state with its captures resolved has more sentences, but the budget may count more tokens
  // for it. The other state then stays, since the mask promised that it can be completed.
  if (language_->has_captures() && role != Role::end &&
      (allowed || std::ranges::binary_search(language_->tokens_past_captures(), token, {},
                                             &LongToken::token))) {
    State resolved = language_->advance(state, token, moves, &last_->history);
    if (resolved != next && may_follow(*last_, resolved) &&
        (allowed || leaves_room(*last_, token, resolved)))
      next = resolved, move.resolves_captures = allowed = true;
  }
  if (!allowed) return false;
  std::string_view bytes =
      role == Role::text ? vocabulary.bytes(token, state.opening) : History::special_token;
  const Runs runs = has_reserve_ ? last_->runs.after(state.term, bytes, next.term) : Runs{};
  last_ = std::allocate_shared<Step>(Pool<Step>(), next, move, bytes, runs, last_);
  return true;
}

bool Matcher::rollback(size_t count) {
  if (count > length()) return false;
  while (count--) last_ = std::shared_ptr<Step>(last_->previous);
  return true;
}

std::vector<size_t> Matcher::narrowed_lengths() const {
  std::vector<size_t> lengths;
  if (budget_ == unbounded) return lengths;
  std::vector<uint32_t> mask(words());
  for (const Step* step = last_.get(); step; step = step->previous.get())
    if (fill_at(*step, mask)) lengths.push_back(step->length);
  std::ranges::reverse(lengths);
  return lengths;
}

std::string Matcher::forced_text(size_t most) const {
  Engine& engine = language_->engine();
  engine.store.begin_step();
  std::string text;
  Term* term = last_->term.get();
  while (text.size() < most && !term->nullable() && !term->starts_with_token) {
    int ways = 0;
    char only = 0;
    Term* after = nullptr;
    Captures::first(term).for_each([&](uint8_t value) {
      if (ways > 1) return;
      const char byte = static_cast<char>(value);
      Term* next = engine.parser.captures().read(term, {&byte, 1}, {text, &last_->history});
      if (next->kind != Kind::nothing) ++ways, only = byte, after = next;
    });
    if (ways != 1) break;
    term = after;
    text.push_back(only);
  }
  return text;
}

std::vector<Alternative> Matcher::alternatives(std::string_view wanted, size_t most) const {
  Engine& engine = language_->engine();
  engine.store.begin_step();
  return cfg::alternatives(engine.parser, last_->term.get(), last_->history, wanted, most);
}

uint32_t Matcher::tokens_left(const Step& step) const {
  return step.length < budget_ ? static_cast<uint32_t>(budget_ - step.length) : 0;
}

}  // namespace cfg
