// A sorted table of strings, read as a trie: a state is the run of strings that share a prefix.
// With the suffixes of a text it is a suffix array, and its prefixes are the spans of that text.
#pragma once

#include <string>
#include <vector>

#include "terms/lazy_automaton.hpp"

namespace cfg {

class StringTable : public LazyAutomaton {
 public:
  static std::shared_ptr<const LazyAutomaton> of_strings(std::span<const std::string_view> strings);
  static std::shared_ptr<const LazyAutomaton> of_spans(std::string_view text);

  // `strings` are sorted, and lie in `storage`. With `prefixes`, a sentence may stop after any
  // character.
  StringTable(std::shared_ptr<const std::string> storage, std::vector<std::string_view> strings,
              bool prefixes);

  Term* start(Terms& terms) const override;
  Term* step(Terms& terms, const Term& state, uint8_t byte) const override;

 private:
  std::shared_ptr<const LazyAutomaton> restricted(const Alphabet& alphabet) const override;
  Term* state(Terms& terms, uint32_t begin, uint32_t end, uint32_t depth) const;
  uint32_t shortest(uint32_t begin, uint32_t end, uint32_t depth) const;
  uint32_t first_above(uint32_t begin, uint32_t end, uint32_t depth, int byte) const;

  std::shared_ptr<const std::string> storage_;
  std::vector<std::string_view> strings_;
  std::vector<size_t> least_sizes_;  // of each block of strings
  bool prefixes_;
};

}  // namespace cfg
