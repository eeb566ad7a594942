// An alphabet is the set of bytes or characters that occur in a vocabulary's tokens. The compiler
// removes the branches of a grammar that need anything else.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/utf8.hpp"

namespace cfg {

// An Alphabet counts text in characters if every token consists of whole characters, and otherwise
// in bytes. "Unit" below means whichever of the two applies.
struct Alphabet {
  ByteSet bytes = ByteSet::all();  // the bytes that occur in any token
  // The characters that occur in any token. It is set only if the units are characters.
  std::optional<utf8::Ranges> characters;
  // The first bytes of the units that are not tokens themselves and occur only inside longer
  // tokens. A grammar that uses one of them needs a `DeadEndChecker`.
  ByteSet non_standalone;

  // `opening_tokens` holds the bytes that tokens have when they come first in a text.
  static Alphabet of(std::span<const std::string_view> tokens,
                     std::span<const std::string_view> opening_tokens);

  // Returns true only if the alphabet covers all text made of these bytes. It may return false
  // although it does.
  bool has_all(const ByteSet& set) const;

  // Whether `text` is well-formed UTF-8 and uses only units of the alphabet.
  bool has(std::string_view text) const;
};

}  // namespace cfg
