// A TokenTable holds the tokens of a model and their tries. It is immutable, so all engines share
// it. It does not know which tokens end a text; see `Vocabulary`.
//
// Some decoders give a token different bytes when it comes first in a text: SentencePiece, for
// example, strips its leading space. These are the token's opening bytes. A table that has them
// keeps a second trie for the first text token.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/alphabet.hpp"
#include "masks/trie.hpp"
#include "terms/captures.hpp"

namespace cfg {

enum class Role : uint8_t {
  text,
  end,
  special,  // a special token, which has a name
  unnamed,  // a token with no bytes and no name; only a reference to its id matches it
  empty,    // a text token with no bytes, which nothing matches
};

// A LongToken is a token that reaches past a capture.
struct LongToken {
  uint32_t token;
  // The longest token that spells its start as far as the parser is right, if there is one. A state
  // that does not allow that one does not allow the long token either.
  std::optional<uint32_t> prefix;
};

class TokenTable {
 public:
  // `opening` holds the opening bytes of each token by id, or is empty if the decoder has none.
  TokenTable(std::vector<Role> roles, std::vector<std::string> spellings,
             std::vector<std::string> opening);

  uint32_t size() const { return static_cast<uint32_t>(roles_.size()); }
  const std::vector<Role>& roles() const { return roles_; }
  bool has_opening() const { return !opening_.empty(); }
  const Trie& trie(bool opening) const { return opening ? *opening_trie_ : trie_; }

  std::string_view bytes(uint32_t id, bool opening = false) const {
    return opening ? opening_[id] : bytes_[id];
  }

  // Returns the text tokens for which `Captures::reaches_past_capture` holds.
  std::span<const LongToken> tokens_past_captures(Foresight foresight) const {
    return tokens_past_captures_[static_cast<size_t>(foresight)];
  }

  // Returns the bytes of all text tokens except those in `reserved`, which must be sorted.
  std::vector<std::string_view> text_tokens(const std::vector<uint32_t>& reserved,
                                            bool opening) const;

  // Returns the alphabet of the same tokens.
  Alphabet alphabet_without(const std::vector<uint32_t>& reserved) const;

 private:
  std::vector<Trie::Entry> entries(bool opening) const;
  std::optional<uint32_t> longest_token_at(std::string_view text) const;
  Alphabet scan_alphabet(const std::vector<uint32_t>& reserved) const;

  std::vector<Role> roles_;
  std::vector<std::string> bytes_, opening_;
  std::vector<LongToken> tokens_past_captures_[3];
  Alphabet alphabet_;
  Trie trie_;
  std::optional<Trie> opening_trie_;
};

}  // namespace cfg
