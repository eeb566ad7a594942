// The tokens that one reference in a grammar, such as <think> or !<[7]>, matches.
#pragma once

#include <array>
#include <memory>

#include "masks/vocabulary.hpp"

namespace cfg {

class TokenReference {
 public:
  using Outcomes = std::array<TokenSet, utf8::state_count>;

  struct Description {
    std::vector<std::pair<uint64_t, uint64_t>> ids;  // from `first` up to `second`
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

  // The UTF-8 state after the reference has matched `token`, or `utf8::invalid` if it does not.
  uint8_t match(uint8_t utf8_state, uint32_t token) const {
    if (std::ranges::binary_search(listed_ids_, token) == negated_) return utf8::invalid;
    Role role = vocabulary_->role(token);
    if (role == Role::text) return utf8::step(utf8_state, vocabulary_->bytes(token));
    bool special = role == Role::special || (role == Role::unnamed && !negated_);
    return special && utf8_state == utf8::boundary ? utf8::boundary : utf8::invalid;
  }

  // The tokens that match in a UTF-8 state, by the state that they lead to.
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
