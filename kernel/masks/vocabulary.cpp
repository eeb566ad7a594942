#include "masks/vocabulary.hpp"

namespace cfg {

Vocabulary::Vocabulary(Engine& engine, std::vector<Token> tokens, std::vector<std::string> opening)
    : tokens_(std::move(tokens)),
      opening_(std::move(opening)),
      alphabet_(alphabet_without({})),
      masker_(engine, entries(false), words()) {
  for (uint32_t id = 0; id < size(); ++id) {
    if (role(id) == Role::end) end_tokens_.push_back(id);
    for (bool has_spare : {false, true})
      if (role(id) == Role::text && Captures::reaches_past_capture(bytes(id), has_spare))
        tokens_past_captures_[has_spare].push_back(id);
  }
  if (!opening_.empty()) opening_masker_.emplace(engine, entries(true), words());
}

std::vector<Trie::Entry> Vocabulary::entries(bool opening) const {
  std::vector<Trie::Entry> entries;
  for (uint32_t id = 0; id < size(); ++id)
    if (role(id) == Role::text) entries.push_back({bytes(id, opening), id});
  return entries;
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
