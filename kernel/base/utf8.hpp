// Well-formed UTF-8, by table 3-7 of the Unicode standard.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "base/byte_set.hpp"

namespace cfg::utf8 {

// A state says what the current character still needs.
inline constexpr uint8_t boundary = 0;
inline constexpr uint8_t state_count = 8;
inline constexpr uint8_t invalid = state_count;

// The most bytes that a token which stops inside a character can leave to write.
inline constexpr uint32_t max_pending_bytes = 3;

uint8_t step(uint8_t state, uint8_t byte);
uint8_t step(uint8_t state, std::string_view bytes);

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// Removes the first character from well-formed text, and returns it.
uint32_t pop_character(std::string_view& text);

// Code points as inclusive ranges, ascending and disjoint.
using Ranges = std::vector<std::pair<uint32_t, uint32_t>>;

Ranges intersect(const Ranges& a, const Ranges& b);

// Sequences of byte sets that together spell just these characters. Surrogates have no spelling.
std::vector<std::vector<ByteSet>> byte_sequences(const Ranges& ranges);

}  // namespace cfg::utf8
