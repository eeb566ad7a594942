// The tokens of a model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/alphabet.hpp"
#include "masks/masker.hpp"

namespace cfg {

enum class Role : uint8_t {
  text,
  end,
  special,  // a special token
  unnamed,  // no bytes and no name: only a reference to its id matches it
  empty,    // text of no bytes, which nothing matches
};

struct Token {
  Role role;
  std::string bytes;
};

class Vocabulary {
 public:
  // Some decoders spell the first token of a text otherwise; then `opening` has those bytes, by id.
  Vocabulary(Engine& engine, std::vector<Token> tokens, std::vector<std::string> opening);

  uint32_t size() const { return static_cast<uint32_t>(tokens_.size()); }
  size_t words() const { return words_for(tokens_.size()); }
  Role role(uint32_t id) const { return tokens_[id].role; }
  const std::vector<uint32_t>& end_tokens() const { return end_tokens_; }
  const Alphabet& alphabet() const { return alphabet_; }
  bool has_opening() const { return !opening_.empty(); }

  std::string_view bytes(uint32_t id, bool opening = false) const {
    return opening ? opening_[id] : tokens_[id].bytes;
  }

  Masker& masker(bool opening) { return opening ? *opening_masker_ : masker_; }

  // The bytes of the text tokens, but for those in `reserved`, which is ascending.
  std::vector<std::string_view> text_tokens(const std::vector<uint32_t>& reserved,
                                            bool opening) const;

  // The alphabet that is left without some tokens.
  Alphabet alphabet_without(const std::vector<uint32_t>& reserved) const;

 private:
  std::vector<Trie::Entry> entries(bool opening) const;

  std::vector<Token> tokens_;
  std::vector<std::string> opening_;
  std::vector<uint32_t> end_tokens_;
  Alphabet alphabet_;
  Masker masker_;
  std::optional<Masker> opening_masker_;
};

}  // namespace cfg
