#include "masks/token_table.hpp"

namespace cfg {

TokenTable::TokenTable(std::vector<Role> roles, std::vector<std::string> spellings,
                       std::vector<std::string> opening)
    : roles_(std::move(roles)),
      bytes_(std::move(spellings)),
      opening_(std::move(opening)),
      alphabet_(scan_alphabet({})),
      trie_(entries(false)) {
  for (uint32_t id = 0; id < size(); ++id) {
    const size_t comma = roles_[id] == Role::text ? bytes(id).find(',') : std::string_view::npos;
    if (comma == std::string_view::npos) continue;
    for (auto foresight : {Foresight::next_key, Foresight::next_item, Foresight::separator}) {
      if (!Captures::reaches_past_capture(bytes(id), foresight)) continue;
      const size_t known = foresight == Foresight::separator ? comma : comma + 1;
      tokens_past_captures_[static_cast<size_t>(foresight)].push_back(
          {id, longest_token_at(bytes(id).substr(0, known))});
    }
  }
  if (has_opening()) opening_trie_.emplace(entries(true));
}

std::vector<Trie::Entry> TokenTable::entries(bool opening) const {
  std::vector<Trie::Entry> entries;
  for (uint32_t id = 0; id < size(); ++id)
    if (roles_[id] == Role::text) entries.push_back({bytes(id, opening), id});
  return entries;
}

std::optional<uint32_t> TokenTable::longest_token_at(std::string_view text) const {
  std::optional<uint32_t> longest;
  uint32_t node = 0;
  for (char byte : text) {
    if (!(node = trie_.child(node, static_cast<uint8_t>(byte)))) break;
    if (auto tokens = trie_.tokens(node, node + 1); !tokens.empty()) longest = tokens[0];
  }
  return longest;
}

std::vector<std::string_view> TokenTable::text_tokens(const std::vector<uint32_t>& reserved,
                                                      bool opening) const {
  std::vector<std::string_view> text_tokens;
  for (auto [bytes, id] : entries(opening))
    if (!std::ranges::binary_search(reserved, id)) text_tokens.push_back(bytes);
  return text_tokens;
}

// Where every byte is a token, only the loss of such a token matters, and no scan is needed. That
// byte may still occur inside longer tokens.
Alphabet TokenTable::alphabet_without(const std::vector<uint32_t>& reserved) const {
  if (reserved.empty()) return alphabet_;
  if (alphabet_.characters || !alphabet_.non_standalone.empty()) return scan_alphabet(reserved);
  Alphabet alphabet = alphabet_;
  auto is_reserved = [&](uint32_t id) { return std::ranges::binary_search(reserved, id); };
  for (uint32_t id : reserved) {
    if (bytes(id).size() > 1) continue;
    const uint32_t node = trie_.child(0, static_cast<uint8_t>(bytes(id)[0]));
    if (std::ranges::all_of(trie_.tokens(node, node + 1), is_reserved))
      alphabet.non_standalone.add(bytes(id));
  }
  return alphabet;
}

Alphabet TokenTable::scan_alphabet(const std::vector<uint32_t>& reserved) const {
  std::vector<std::string_view> opening_tokens;
  if (has_opening()) opening_tokens = text_tokens(reserved, true);
  return Alphabet::of(text_tokens(reserved, false), opening_tokens);
}

}  // namespace cfg
