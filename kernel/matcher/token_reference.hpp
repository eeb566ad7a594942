// A TokenReference is the set of tokens that one token reference in a grammar matches, such as
// <think> or !<[7]>.
#pragma once

#include <array>
#include <memory>

#include "masks/vocabulary.hpp"

namespace cfg {

class TokenReference {
 public:
  using Outcomes = std::array<TokenSet, utf8::state_count>;

  struct Description {
    std::vector<std::pair<uint64_t, uint64_t>> ids;  // half-open ranges of token ids
    bool negated;
  };

  TokenReference(WorkMeter& meter, const Vocabulary& vocabulary, const Description& description)
      : meter_(&meter), vocabulary_(&vocabulary), negated_(description.negated) {
    for (auto [id, end] : description.ids) {
      for (; id < std::min<uint64_t>(end, vocabulary.size()); ++id) {
        meter.spend(32);
        listed_ids_.push_back(static_cast<uint32_t>(id));
      }
    }
    std::ranges::sort(listed_ids_);
  }

  const std::vector<uint32_t>& listed_ids() const { return listed_ids_; }

  // Returns the UTF-8 state after `token`, or `utf8::invalid` if the reference does not match the
  // token in `utf8_state`.
  uint8_t match(uint8_t utf8_state, uint32_t token) const {
    if (std::ranges::binary_search(listed_ids_, token) == negated_) return utf8::invalid;
    Role role = vocabulary_->role(token);
    if (role == Role::text) return utf8::step(utf8_state, vocabulary_->bytes(token));
    bool special = role == Role::special || (role == Role::unnamed && !negated_);
    return special && utf8_state == utf8::boundary ? utf8::boundary : utf8::invalid;
  }

  // Returns the tokens that match in `utf8_state`, grouped by the UTF-8 state that they lead to.
  const Outcomes& outcomes(uint8_t utf8_state) {
    auto& known = outcomes_[utf8_state];
    if (!known) {
      meter_->spend(8 * uint64_t{negated_ ? vocabulary_->size() : listed_ids_.size()});
      std::array<std::vector<uint32_t>, utf8::state_count + 1> ids;
      auto sort_in = [&](uint32_t token) { ids[match(utf8_state, token)].push_back(token); };
      if (negated_)
        for (uint32_t token = 0; token < vocabulary_->size(); ++token) sort_in(token);
      else
        std::ranges::for_each(listed_ids_, sort_in);
      known = std::make_unique<Outcomes>();
      for (uint8_t next = 0; next < utf8::state_count; ++next)
        (*known)[next] = TokenSet(ids[next], vocabulary_->words());
    }
    return *known;
  }

 private:
  WorkMeter* meter_;
  const Vocabulary* vocabulary_;
  std::vector<uint32_t> listed_ids_;
  bool negated_;
  std::array<std::unique_ptr<Outcomes>, utf8::state_count> outcomes_;
};

}  // namespace cfg
