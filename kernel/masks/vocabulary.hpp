// A Vocabulary holds the tokens of a model, and the masker for them.
//
// Some decoders give a token different bytes when it comes first in a text: SentencePiece, for
// example, strips its leading space. These are the token's opening bytes. A vocabulary that has
// them keeps a second masker for the first text token.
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
  special,  // a special token, which has a name
  unnamed,  // a token with no bytes and no name; only a reference to its id matches it
  empty,    // a text token with no bytes, which nothing matches
};

struct Token {
  Role role;
  std::string bytes;
};

// A LongToken is a token that reaches past a capture.
struct LongToken {
  uint32_t token;
  // The longest token that spells its start as far as the parser is right, if there is one. A state
  // that does not allow that one does not allow the long token either.
  std::optional<uint32_t> prefix;
};

class Vocabulary {
 public:
  // `opening` holds the opening bytes of each token by id, or is empty if the decoder has none.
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

  // Returns the text tokens for which `Captures::reaches_past_capture` holds.
  std::span<const LongToken> tokens_past_captures(Foresight foresight) const {
    return tokens_past_captures_[static_cast<size_t>(foresight)];
  }

  // Returns the bytes of all text tokens except those in `reserved`, which must be sorted.
  std::vector<std::string_view> text_tokens(const std::vector<uint32_t>& reserved,
                                            bool opening) const;

  // Returns the alphabet of all text tokens except those in `reserved`.
  Alphabet alphabet_without(const std::vector<uint32_t>& reserved) const;

 private:
  std::vector<Trie::Entry> entries(bool opening) const;
  std::optional<uint32_t> longest_token_at(std::string_view text) const;

  std::vector<Token> tokens_;
  std::vector<std::string> opening_;
  std::vector<uint32_t> end_tokens_;
  std::vector<LongToken> tokens_past_captures_[3];
  Alphabet alphabet_;
  Masker masker_;
  std::optional<Masker> opening_masker_;
};

}  // namespace cfg
