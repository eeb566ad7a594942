#include "masks/vocabulary.hpp"

namespace cfg {

Vocabulary::Vocabulary(Engine& engine, std::vector<Token> tokens, std::vector<std::string> opening)
    : tokens_(std::move(tokens)),
      opening_(std::move(opening)),
      alphabet_(alphabet_without({})),
      masker_(engine, entries(false), words()) {
  for (uint32_t id = 0; id < size(); ++id)
    if (role(id) == Role::end) end_tokens_.push_back(id);
  if (!opening_.empty()) opening_masker_.emplace(engine, entries(true), words());
}

std::vector<Trie::Entry> Vocabulary::entries(bool opening) const {
  std::vector<Trie::Entry> entries;
  for (uint32_t id = 0; id < size(); ++id)
    if (role(id) == Role::text) entries.push_back({bytes(id, opening), id});
  return entries;
}

std::vector<std::string_view> Vocabulary::spellings(const std::vector<uint32_t>& hidden,
                                                    bool opening) const {
  std::vector<std::string_view> spellings;
  for (auto [bytes, id] : entries(opening))
    if (!std::ranges::binary_search(hidden, id)) spellings.push_back(bytes);
  return spellings;
}

Alphabet Vocabulary::alphabet_without(const std::vector<uint32_t>& hidden) const {
  std::vector<std::string_view> first_only;
  if (!opening_.empty()) first_only = spellings(hidden, true);
  return Alphabet::of(spellings(hidden, false), first_only);
}

}  // namespace cfg
