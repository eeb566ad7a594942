// A Vocabulary is a token table with a set of end tokens. It is immutable, and cheap to make.
#pragma once

#include <memory>

#include "masks/masker.hpp"
#include "masks/token_table.hpp"

namespace cfg {

class Vocabulary {
 public:
  Vocabulary(std::shared_ptr<const TokenTable> table, std::vector<uint32_t> end_tokens)
      : table_(std::move(table)), roles_(table_->roles()), end_tokens_(std::move(end_tokens)) {
    std::ranges::sort(end_tokens_);
    for (uint32_t id : end_tokens_)
      if (std::exchange(roles_.at(id), Role::end) == Role::text) ends_in_trie_.push_back(id);
    alphabet_ = table_->alphabet_without(ends_in_trie_);
  }

  const std::shared_ptr<const TokenTable>& table() const { return table_; }
  uint32_t size() const { return static_cast<uint32_t>(roles_.size()); }
  size_t words() const { return words_for(size()); }
  Role role(uint32_t id) const { return roles_[id]; }
  std::string_view bytes(uint32_t id, bool opening = false) const {
    return table_->bytes(id, opening);
  }

  const std::vector<uint32_t>& end_tokens() const { return end_tokens_; }
  // The end tokens that the table has as text. They must be taken out of the masker's masks.
  const std::vector<uint32_t>& ends_in_trie() const { return ends_in_trie_; }
  const Alphabet& alphabet() const { return alphabet_; }

 private:
  std::shared_ptr<const TokenTable> table_;
  std::vector<Role> roles_;
  std::vector<uint32_t> end_tokens_, ends_in_trie_;
  Alphabet alphabet_;
};

// Maskers holds one engine's masker for each trie of a token table.
class Maskers {
 public:
  Maskers(Engine& engine, std::shared_ptr<const TokenTable> table) : table_(std::move(table)) {
    for (bool opening : {false, true})
      if (!opening || table_->has_opening())
        maskers_[opening].emplace(engine, table_->trie(opening), words_for(table_->size()));
  }

  Masker& get(bool opening) { return *maskers_[opening]; }

 private:
  std::shared_ptr<const TokenTable> table_;
  std::optional<Masker> maskers_[2];
};

}  // namespace cfg
