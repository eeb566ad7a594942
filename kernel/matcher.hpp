// The state of one sequence. Its history is a list that forks share, so a copy costs nothing.
#pragma once

#include <memory>

#include "language.hpp"

namespace cfg {

class Matcher {
 public:
  explicit Matcher(std::shared_ptr<Language> language)
      : language_(std::move(language)),
        last_(std::make_shared<Step>(language_->start(), true, nullptr)) {}

  size_t words() const { return language_->vocabulary().words(); }
  size_t length() const { return last_->length; }
  bool is_complete() const { return last_->state.get()->nullable(); }

  // `mask` has at least `words()` words; any further ones are cleared.
  void fill(Bitmask mask) const {
    language_->engine().store.trim();
    language_->fill(last_->state.get(), last_->opening, mask);
  }

  bool advance(int64_t id) {
    const Vocabulary& vocabulary = language_->vocabulary();
    if (id < 0 || id >= vocabulary.size()) return false;
    uint32_t token = static_cast<uint32_t>(id);
    language_->engine().store.trim();
    Term* next = language_->advance(last_->state.get(), last_->opening, token);
    if (next->kind == Kind::nothing) return false;
    Role role = vocabulary.role(token);
    bool opening = last_->opening && role != Role::text && role != Role::end;
    last_ = std::make_shared<Step>(next, opening, last_);
    return true;
  }

  // `count` is at most `length()`.
  void rollback(size_t count) {
    while (count--) last_ = std::shared_ptr<Step>(last_->previous);
  }

 private:
  struct Step {
    Step(Term* state, bool opening, std::shared_ptr<Step> before)
        : state(state),
          opening(opening),
          length(before ? before->length + 1 : 0),
          previous(std::move(before)) {}

    // Unlinks in a loop: a long history would overflow the stack.
    ~Step() {
      while (previous.use_count() == 1) previous = std::exchange(previous->previous, nullptr);
    }

    Pin state;
    bool opening;
    size_t length;
    std::shared_ptr<Step> previous;
  };

  std::shared_ptr<Language> language_;
  std::shared_ptr<Step> last_;
};

}  // namespace cfg
