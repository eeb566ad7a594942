// The state of one sequence. Its history is a list that forks share, so a copy costs nothing.
#pragma once

#include <memory>
#include <string>

#include "matcher/token_budget.hpp"

namespace cfg {

class Matcher {
 public:
  // `budget` is in tokens, or `unbounded`. It must be at least the language's least.
  Matcher(std::shared_ptr<Language> language, uint32_t budget);

  size_t words() const { return language_->vocabulary().words(); }
  size_t length() const { return last_->length; }
  bool is_complete() const { return last_->term.get()->nullable(); }

  // Whether the text would be a whole sentence if these bytes followed it.
  bool is_complete_with(std::string_view text) const;

  // `mask` has at least `words()` words; any further ones are cleared.
  void fill(Bitmask mask) const { fill_at(*last_, mask); }

  bool advance(int64_t id);

  // False, and no change, if `count` is over `length()`.
  bool rollback(size_t count);

  // Whether the budget has taken a token out of any mask of this sequence.
  bool budget_was_active() const;

  // The bytes that every way on begins with, up to `most` of them.
  std::string forced_text(size_t most) const;

 private:
  struct Step {
    Step(State state, std::shared_ptr<Step> before);
    ~Step();

    State state() const { return {term.get(), opening}; }

    Pin term;
    bool opening;
    size_t length;
    std::shared_ptr<Step> previous;
  };

  // Says whether the budget narrowed the mask.
  bool fill_at(const Step& step, Bitmask mask) const;
  uint32_t tokens_left(const Step& step) const;

  std::shared_ptr<Language> language_;
  std::shared_ptr<Step> last_;
  uint32_t budget_;
};

}  // namespace cfg
