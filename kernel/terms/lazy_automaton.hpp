// A LazyAutomaton is a regular language that would be too large to build as terms in advance. Each
// of its states becomes a term when the parser first reaches it.
#pragma once

#include <memory>

#include "base/alphabet.hpp"
#include "base/sorted_strings.hpp"
#include "terms/terms.hpp"

namespace cfg {

class LazyAutomaton : public std::enable_shared_from_this<LazyAutomaton> {
 public:
  virtual ~LazyAutomaton() = default;

  virtual Term* start(Terms& terms) const = 0;

  // Returns the derivative of one of its states. `byte` must be in `state.first`.
  virtual Term* step(Terms& terms, const Term& state, uint8_t byte) const = 0;

  // Returns the bytes that it holds. Each of its states keeps them alive.
  virtual size_t memory() const = 0;

  // Returns a bound on the length of the sentences of one of its states.
  virtual uint32_t longest(const Term& /*state*/) const { return unbounded; }

  // Whether its sentences are a list of values, and not the parts of a text.
  virtual bool is_list() const { return false; }

  // Returns its strings, if it keeps any. A state has read `depth` bytes of those in [min, max).
  virtual const SortedStrings* strings() const { return nullptr; }

  // A superset of the bytes that occur in its sentences.
  const ByteSet& bytes() const { return bytes_; }

  // Returns an automaton for those sentences that use only `alphabet`.
  std::shared_ptr<const LazyAutomaton> within(const Alphabet& alphabet) const {
    return alphabet.has_all(bytes_) ? shared_from_this() : restricted(alphabet);
  }

 protected:
  virtual std::shared_ptr<const LazyAutomaton> restricted(const Alphabet& alphabet) const = 0;

  ByteSet bytes_;
};

}  // namespace cfg
