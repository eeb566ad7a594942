// JsonValues turns a JSON text into a term for all the texts that have the same value. They differ
// in whitespace, in the order of keys, in escapes, and in the zeros that end a number. With
// `is_python`, they also differ in their quotes, and in words such as `true` and `True`.
//
// Numerals with an exponent are not related to others, so a grammar must not have them in values
// that it compares. Text that is not JSON gives a term that means nothing, but does no harm.
#pragma once

#include <string>
#include <unordered_map>

#include "terms/terms.hpp"

namespace cfg {

class Unordered;

// A History is the text that has been read, as a list of pieces that starts at its end.
struct History {
  // This stands for a special token, which has no text. UTF-8 has no such byte.
  static constexpr std::string_view special_token = "\xFF";

  std::string_view bytes;
  const History* before = nullptr;
};

struct Spellings {
  Term* all;
  Term* contents;  // for a string, what is between its quotes; otherwise null
};

class JsonValues : Cache {
 public:
  JsonValues(Store& store, Terms& terms, Unordered& unordered, bool is_python)
      : Cache(store), terms_(terms), unordered_(unordered), is_python_(is_python) {}

  // Returns the JSON value with which a text ends.
  std::string last_value(const History& history) const;

  // Returns the text after the last delimiter or special token.
  static std::string last_bare_key(const History& history, const ByteSet& delimiters);

  Spellings spellings(const std::string& text);

  // Returns the union of `known` and the spellings of one more value. Equal starts are shared as in
  // a trie, so that reading the union does not get slower with each value.
  Term* unite(Term* known, Term* value);

 private:
  Spellings parse(std::string_view text);
  std::vector<Term*> pop_characters(std::string_view& text, char quote);
  bool is_quote(char byte) const { return byte == '"' || (is_python_ && byte == '\''); }
  Term* chain(std::span<Term* const> heads, Term* tail);
  Term* character(uint32_t code);
  Term* scalar(std::string_view text);
  Term* array(std::span<Term* const> items);
  Term* object(std::span<Term* const> keys_and_values);
  Term* spaced(std::string_view mark);
  void drop() override;

  Terms& terms_;
  Unordered& unordered_;
  const bool is_python_;
  std::unordered_map<std::string, Spellings> known_;
  Map<uint32_t, Term*> characters_;
};

// The bytes that JSON takes for whitespace.
inline constexpr std::string_view json_blanks = " \t\n\r";

}  // namespace cfg
