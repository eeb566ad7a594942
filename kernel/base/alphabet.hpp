// What a set of tokens can write. Branches of a grammar that need anything else are cut off when
// it is compiled.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/utf8.hpp"

namespace cfg {

// The units of text are characters where all tokens are whole characters, and otherwise bytes.
struct Alphabet {
  ByteSet bytes = ByteSet::all();          // those in any token
  std::optional<utf8::Ranges> characters;  // those in any token, where the units are characters
  ByteSet non_standalone;  // the first bytes of the units that occur only inside longer tokens

  // `opening_tokens` are spellings that count only at the start of the text.
  static Alphabet of(std::span<const std::string_view> tokens,
                     std::span<const std::string_view> opening_tokens);

  // True only if all text made of these bytes can be written.
  bool has_all(const ByteSet& set) const;

  // False too for ill-formed UTF-8.
  bool has(std::string_view text) const;
};

}  // namespace cfg
