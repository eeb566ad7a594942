// Character classes are a fixed, coarse partition of Unicode, with one bit for each class. A trie
// node records the classes that occur below it, and a term records the classes that it accepts, so
// one comparison can show that a term accepts a whole subtree of tokens.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "base/byte_set.hpp"

namespace cfg {

using CharClasses = uint64_t;

inline constexpr CharClasses ill_formed = 1;  // marks ill-formed UTF-8, in trie nodes only

// Maps a byte to the class of the characters that begin with it, or to 0 if none does. Ranges of
// letters, digits and control codes each form a class, and every other ASCII character is a class
// of its own. Beyond ASCII, the lead bytes of spaces and line breaks get their own classes, because
// patterns often exclude those characters.
inline constexpr std::array<CharClasses, 256> class_of = [] {
  auto continues_run = [](int byte) {
    auto in = [byte](int first, int last) { return first < byte && byte <= last; };
    return in('a', 'f') || in('g', 'z') || in('A', 'F') || in('G', 'Z') || in('1', '9') ||
           in(0, 8) || in(14, 31) || in(0xC3, 0xE0) || in(0xE4, 0xEE) || in(0xF0, 0xF4);
  };
  std::array<CharClasses, 256> table{};
  CharClasses bit = ill_formed;
  for (int byte = 0; byte <= 0xF4; ++byte)
    if (byte < 0x80 || byte >= 0xC2) table[byte] = continues_run(byte) ? bit : bit <<= 1;
  return table;
}();

// Bits are assigned in byte order, so a range of classes is a difference of two powers of two.
inline constexpr CharClasses any_character = 2 * class_of[0xF4] - class_of[0];
inline constexpr CharClasses non_ascii = 2 * class_of[0xF4] - class_of[0xC2];

constexpr CharClasses classes_in(std::string_view text) {
  CharClasses classes = 0;
  for (char byte : text) classes |= class_of[static_cast<uint8_t>(byte)];
  return classes;
}

// Returns the classes whose lead bytes are all in `set`.
inline CharClasses classes_within(const ByteSet& set) {
  CharClasses overlapping = 0, partial = 0;
  set.for_each([&](uint8_t byte) {
    overlapping |= class_of[byte];
    for (uint8_t neighbour : {static_cast<uint8_t>(byte - 1), static_cast<uint8_t>(byte + 1)})
      if (!set.contains(neighbour) && class_of[neighbour] == class_of[byte])
        partial |= class_of[byte];
  });
  return overlapping & ~partial;
}

// A Slice is the set of all texts of at most `length` bytes whose characters are in `classes`. It
// plays the part of a slice in llguidance, but is inferred for each term.
struct Slice {
  static constexpr uint8_t unlimited = 255;

  static uint8_t at_most(uint32_t count) {
    return count == UINT32_MAX ? unlimited : static_cast<uint8_t>(std::min(count, unlimited - 1u));
  }

  CharClasses classes = 0;
  uint8_t length = 0;

  bool contains(CharClasses other, uint8_t other_length) const {
    return !(other & ~classes) && other_length <= length;
  }

  // Estimates how much of a vocabulary the slice covers, to choose between two slices. Most tokens
  // are short lower-case words.
  int coverage() const {
    return (std::popcount(classes) + (classes & class_of['z'] ? 32 : 0)) *
           std::min<int>(length, 16);
  }
};

}  // namespace cfg
