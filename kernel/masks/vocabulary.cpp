#include "masks/vocabulary.hpp"

namespace cfg {

Vocabulary::Vocabulary(Engine& engine, std::vector<Token> tokens, std::vector<std::string> opening)
    : tokens_(std::move(tokens)),
      opening_(std::move(opening)),
      alphabet_(alphabet_without({})),
      masker_(engine, entries(false), words()) {
  for (uint32_t id = 0; id < size(); ++id) {
    if (role(id) == Role::end) end_tokens_.push_back(id);
    const size_t comma = role(id) == Role::text ? bytes(id).find(',') : std::string_view::npos;
    if (comma == std::string_view::npos) continue;
    for (auto foresight : {Foresight::next_key, Foresight::next_item, Foresight::separator}) {
      if (!Captures::reaches_past_capture(bytes(id), foresight)) continue;
      const size_t known = foresight == Foresight::separator ? comma : comma + 1;
      tokens_past_captures_[static_cast<size_t>(foresight)].push_back(
          {id, longest_token_at(bytes(id).substr(0, known))});
    }
  }
  if (!opening_.empty()) opening_masker_.emplace(engine, entries(true), words());
}

std::vector<Trie::Entry> Vocabulary::entries(bool opening) const {
  std::vector<Trie::Entry> entries;
  for (uint32_t id = 0; id < size(); ++id)
    if (role(id) == Role::text) entries.push_back({bytes(id, opening), id});
  return entries;
}

std::optional<uint32_t> Vocabulary::longest_token_at(std::string_view text) const {
  const Trie& trie = masker_.trie();
  std::optional<uint32_t> longest;
  uint32_t node = 0;
  for (char byte : text) {
    if (!(node = trie.child(node, static_cast<uint8_t>(byte)))) break;
    if (auto tokens = trie.tokens(node, node + 1); !tokens.empty()) longest = tokens[0];
  }
  return longest;
}

std::vector<std::string_view> Vocabulary::text_tokens(const std::vector<uint32_t>& reserved,
                                                      bool opening) const {
  std::vector<std::string_view> text_tokens;
  for (auto [bytes, id] : entries(opening))
    if (!std::ranges::binary_search(reserved, id)) text_tokens.push_back(bytes);
  return text_tokens;
}

Alphabet Vocabulary::alphabet_without(const std::vector<uint32_t>& reserved) const {
  std::vector<std::string_view> opening_tokens;
  if (!opening_.empty()) opening_tokens = text_tokens(reserved, true);
  return Alphabet::of(text_tokens(reserved, false), opening_tokens);
}

}  // namespace cfg
