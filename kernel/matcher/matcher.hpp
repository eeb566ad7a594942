// A Matcher is the state of one generated sequence. Its history is a persistent linked list that
// copies share, so forking takes constant time.
#pragma once

#include <memory>
#include <string>

#include "matcher/alternatives.hpp"
#include "matcher/reserve.hpp"

namespace cfg {

class Matcher {
 public:
  // `budget` is the token budget, or `unbounded` to disable it. It must be at least
  // `TokenBudget::min_budget` of the start state.
  Matcher(std::shared_ptr<Language> language, uint32_t budget);

  // Makes the token budget keep a `Reserve` too. It must be called before the first token.
  void enable_reserve() { has_reserve_ = budget_ != unbounded; }
  void disable_budget() { budget_ = unbounded, has_reserve_ = false; }

  // Returns a copy in `language`, which must be the same language in another engine.
  Matcher replayed_in(std::shared_ptr<Language> language) const;

  size_t words() const { return language_->vocabulary().words(); }
  size_t length() const { return last_->length; }
  bool is_complete() const { return last_->term.get()->nullable(); }

  // Whether the text would be a whole sentence if these bytes followed it.
  bool is_complete_with(std::string_view text) const;

  // Overwrites `mask` with the allowed tokens. It must have at least `words()` words, and any
  // further words are cleared. Returns whether the token budget removed any token.
  bool fill(Bitmask mask) const { return fill_at(*last_, mask); }

  // Consumes a token. If the token is not allowed, returns false and changes nothing.
  bool advance(int64_t id);

  // Undoes the last `count` tokens. If there are fewer, returns false and changes nothing.
  bool rollback(size_t count);

  // Returns the lengths, in ascending order, at which the token budget has narrowed the mask.
  std::vector<size_t> narrowed_lengths() const;

  // Returns the text for jump-forward decoding: the bytes that every continuation starts with, up
  // to `most` of them.
  std::string forced_text(size_t most) const;

  // Returns the few texts that may come next, as alternatives.hpp describes them.
  std::vector<Alternative> alternatives(std::string_view wanted, size_t most) const;

 private:
  // A Move is how a step was reached.
  struct Move {
    uint32_t token = 0;
    bool resolves_captures = false;
  };

  struct Step {
    Step(State state, Move move, std::string_view bytes, Runs runs, std::shared_ptr<Step> before);
    ~Step();

    State state() const { return {term.get(), opening}; }

    Pin term;
    bool opening;
    Runs runs;
    Move move;
    size_t length;
    History history;  // its bytes belong to the vocabulary
    std::shared_ptr<Step> previous;
  };

  // Fills the mask of one step, and returns whether the token budget narrowed it.
  bool fill_at(const Step& step, Bitmask mask) const;
  // Whether `next` is a state that the token budget allows after `step`.
  bool may_follow(const Step& step, State next) const;
  // Whether the reserve allows a token that leads there. `may_follow` must hold.
  bool leaves_room(const Step& step, uint32_t token, State next) const;
  uint32_t tokens_left(const Step& step) const;

  std::shared_ptr<Language> language_;
  std::shared_ptr<Step> last_;
  uint32_t budget_;
  bool has_reserve_ = false;
};

}  // namespace cfg
