// This namespace has an automaton for well-formed UTF-8, which follows table 3-7 of the Unicode
// standard, and encodes ranges of code points as byte sequences.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "base/byte_set.hpp"

namespace cfg::utf8 {

// A state of the automaton says which continuation bytes the current character still needs.
// `boundary` is the state between two characters.
inline constexpr uint8_t boundary = 0;
inline constexpr uint8_t state_count = 8;
inline constexpr uint8_t invalid = state_count;

// The most continuation bytes that can be missing after a token that ends inside a character.
inline constexpr uint32_t max_pending_bytes = 3;

uint8_t step(uint8_t state, uint8_t byte);
uint8_t step(uint8_t state, std::string_view bytes);

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// Removes the first character from well-formed text, and returns it.
uint32_t pop_character(std::string_view& text);

// Code points as inclusive ranges, ascending and disjoint.
using Ranges = std::vector<std::pair<uint32_t, uint32_t>>;

Ranges intersect(const Ranges& a, const Ranges& b);

// Returns sequences of byte sets whose union matches exactly the UTF-8 encodings of `ranges`.
// Surrogates have no encoding and are left out.
std::vector<std::vector<ByteSet>> byte_sequences(const Ranges& ranges);

// Returns the `byte_sequences` of all characters.
const std::vector<std::vector<ByteSet>>& all_sequences();

}  // namespace cfg::utf8
