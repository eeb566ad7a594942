#include "matcher/matcher.hpp"

namespace cfg {

Matcher::Step::Step(State state, std::shared_ptr<Step> before)
    : term(state.term),
      opening(state.opening),
      length(before ? before->length + 1 : 0),
      previous(std::move(before)) {}

// Frees the list iteratively, because recursive destructors would overflow the stack on a long
// history.
Matcher::Step::~Step() {
  while (previous.use_count() == 1) previous = std::exchange(previous->previous, nullptr);
}

Matcher::Matcher(std::shared_ptr<Language> language, uint32_t budget)
    : language_(std::move(language)),
      last_(std::allocate_shared<Step>(Pool<Step>(), language_->start(), nullptr)),
      budget_(budget) {}

bool Matcher::is_complete_with(std::string_view text) const {
  Engine& engine = language_->engine();
  engine.store.begin_step();
  return engine.parser.step(last_->term.get(), text)->nullable();
}

bool Matcher::fill_at(const Step& step, Bitmask mask) const {
  language_->engine().store.begin_step();
  language_->fill(step.state(), mask);
  return budget_ != unbounded && language_->budget().narrow(step.state(), tokens_left(step), mask);
}

bool Matcher::advance(int64_t id) {
  const Vocabulary& vocabulary = language_->vocabulary();
  if (id < 0 || id >= vocabulary.size()) return false;
  uint32_t token = static_cast<uint32_t>(id);
  language_->engine().store.begin_step();
  State state = last_->state();
  State next = language_->advance(state, token, language_->reference_moves(state.term));
  if (next.term->kind == Kind::nothing) return false;
  if (budget_ != unbounded && vocabulary.role(token) != Role::end) {
    uint32_t left = tokens_left(*last_);
    if (left == 0 || !language_->budget().fits(next, left - 1)) return false;
  }
  last_ = std::allocate_shared<Step>(Pool<Step>(), next, last_);
  return true;
}

bool Matcher::rollback(size_t count) {
  if (count > length()) return false;
  while (count--) last_ = std::shared_ptr<Step>(last_->previous);
  return true;
}

bool Matcher::budget_was_active() const {
  if (budget_ == unbounded) return false;
  std::vector<uint32_t> mask(words());
  for (const Step* step = last_.get(); step; step = step->previous.get())
    if (fill_at(*step, mask)) return true;
  return false;
}

std::string Matcher::forced_text(size_t most) const {
  Engine& engine = language_->engine();
  engine.store.begin_step();
  std::string text;
  Term* term = last_->term.get();
  while (text.size() < most && !term->nullable() && !term->starts_with_token) {
    int ways = 0;
    uint8_t only = 0;
    term->first.for_each([&](uint8_t byte) {
      if (ways > 1 || engine.parser.step(term, byte)->kind == Kind::nothing) return;
      ++ways;
      only = byte;
    });
    if (ways != 1) break;
    text.push_back(static_cast<char>(only));
    term = engine.parser.step(term, only);
  }
  return text;
}

std::vector<Alternative> Matcher::alternatives(std::string_view wanted, size_t most) const {
  Engine& engine = language_->engine();
  engine.store.begin_step();
  return cfg::alternatives(engine.parser, last_->term.get(), wanted, most);
}

uint32_t Matcher::tokens_left(const Step& step) const {
  return step.length < budget_ ? static_cast<uint32_t>(budget_ - step.length) : 0;
}

}  // namespace cfg
