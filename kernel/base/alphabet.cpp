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

void add_characters(Alphabet& alphabet, Tokens tokens, Tokens opening_tokens) {
  std::vector<bool> standalone(0x110000), present(0x110000);
  for (std::string_view token : tokens) {
    if (token.empty()) continue;
    uint32_t character = utf8::pop_character(token);
    if (token.empty()) standalone[character] = true;
  }
  for (Tokens group : {tokens, opening_tokens}) {
    for (std::string_view token : group) {
      while (!token.empty()) {
        uint8_t lead = static_cast<uint8_t>(token[0]);
        uint32_t character = utf8::pop_character(token);
        present[character] = true;
        if (!standalone[character]) alphabet.non_standalone.add(lead);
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

Alphabet Alphabet::of(Tokens tokens, Tokens opening_tokens) {
  Alphabet alphabet;
  alphabet.bytes = {};
  for (Tokens group : {tokens, opening_tokens})
    for (std::string_view token : group) alphabet.bytes.add(token);

  if (whole_characters(tokens) && whole_characters(opening_tokens)) {
    add_characters(alphabet, tokens, opening_tokens);
  } else {
    ByteSet standalone;
    for (std::string_view token : tokens)
      if (token.size() == 1) standalone.add(static_cast<uint8_t>(token[0]));
    alphabet.non_standalone = alphabet.bytes & ~standalone;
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
