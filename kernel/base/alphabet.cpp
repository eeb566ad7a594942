#include "base/alphabet.hpp"

#include <algorithm>
#include <vector>

namespace cfg {

namespace {

using Tokens = std::span<const std::string_view>;

bool whole_characters(Tokens tokens) {
  return std::ranges::all_of(tokens, [](std::string_view token) {
    return utf8::step(utf8::boundary, token) == utf8::boundary;
  });
}

void add_characters(Alphabet& alphabet, Tokens tokens, Tokens first_only) {
  std::vector<bool> alone(0x110000), present(0x110000);
  for (std::string_view token : tokens) {
    if (token.empty()) continue;
    uint32_t character = utf8::pop_character(token);
    if (token.empty()) alone[character] = true;
  }
  for (Tokens group : {tokens, first_only}) {
    for (std::string_view token : group) {
      while (!token.empty()) {
        uint8_t lead = static_cast<uint8_t>(token[0]);
        uint32_t character = utf8::pop_character(token);
        present[character] = true;
        if (!alone[character]) alphabet.bound.add(lead);
      }
    }
  }
  utf8::Ranges& ranges = alphabet.characters.emplace();
  for (uint32_t character = 0; character < present.size(); ++character) {
    if (!present[character]) continue;
    if (!ranges.empty() && ranges.back().second + 1 == character)
      ranges.back().second = character;
    else
      ranges.emplace_back(character, character);
  }
}

}  // namespace

Alphabet Alphabet::of(Tokens tokens, Tokens first_only) {
  Alphabet alphabet;
  alphabet.bytes = {};
  for (Tokens group : {tokens, first_only})
    for (std::string_view token : group) alphabet.bytes.add(token);

  if (whole_characters(tokens) && whole_characters(first_only)) {
    add_characters(alphabet, tokens, first_only);
  } else {
    ByteSet alone;
    for (std::string_view token : tokens)
      if (token.size() == 1) alone.add(static_cast<uint8_t>(token[0]));
    alphabet.bound = alphabet.bytes & ~alone;
  }
  return alphabet;
}

bool Alphabet::has_all(const ByteSet& set) const { return !set.intersects(~bytes) && !characters; }

bool Alphabet::has(std::string_view text) const {
  if (utf8::step(utf8::boundary, text) != utf8::boundary) return false;
  for (char byte : text)
    if (!bytes.contains(static_cast<uint8_t>(byte))) return false;
  while (characters && !text.empty()) {
    uint32_t character = utf8::pop_character(text);
    auto range = std::ranges::lower_bound(*characters, character, {},
                                          [](const auto& r) { return r.second; });
    if (range == characters->end() || range->first > character) return false;
  }
  return true;
}

}  // namespace cfg
