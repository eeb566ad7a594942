// A regular language that is too large to write out as terms. Its states are made as they are met.
#pragma once

#include <memory>

#include "base/alphabet.hpp"
#include "terms/terms.hpp"

namespace cfg {

class LazyAutomaton : public std::enable_shared_from_this<LazyAutomaton> {
 public:
  virtual ~LazyAutomaton() = default;

  virtual Term* start(Terms& terms) const = 0;

  // The derivative of one of its states, by a byte of `state.first`.
  virtual Term* step(Terms& terms, const Term& state, uint8_t byte) const = 0;

  // At least the bytes that its sentences hold.
  const ByteSet& bytes() const { return bytes_; }

  // The machine of just those sentences that `alphabet` can write.
  std::shared_ptr<const LazyAutomaton> within(const Alphabet& alphabet) const {
    return alphabet.has_all(bytes_) ? shared_from_this() : restricted(alphabet);
  }

 protected:
  virtual std::shared_ptr<const LazyAutomaton> restricted(const Alphabet& alphabet) const = 0;

  ByteSet bytes_;
};

}  // namespace cfg
