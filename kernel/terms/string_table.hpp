// A StringTable is a lazy automaton for a finite set of strings. It treats a sorted array as a
// trie: a state is the range of strings that share the prefix read so far.
//
// It also matches the substrings (spans) of a text. The array then holds the text's suffixes, which
// makes it a suffix array, and every non-empty prefix of an entry is a sentence.
#pragma once

#include <string>
#include <vector>

#include "terms/lazy_automaton.hpp"

namespace cfg {

class StringTable : public LazyAutomaton {
 public:
  static std::shared_ptr<const LazyAutomaton> of_strings(std::span<const std::string_view> strings);
  static std::shared_ptr<const LazyAutomaton> of_spans(std::string_view text);

  // `strings` must be sorted and point into `storage`. If `prefixes` is true, a sentence may end
  // after any character of a string.
  StringTable(std::shared_ptr<const std::string> storage, std::vector<std::string_view> strings,
              bool prefixes);

  Term* start(Terms& terms) const override;
  Term* step(Terms& terms, const Term& state, uint8_t byte) const override;
  size_t memory() const override { return storage_->capacity() + strings_.memory(); }
  uint32_t longest(const Term& state) const override {
    return capped(greatest_size_ - state.depth);
  }
  bool is_list() const override { return !prefixes_; }
  const SortedStrings* strings() const override { return &strings_; }

 private:
  std::shared_ptr<const LazyAutomaton> restricted(const Alphabet& alphabet) const override;
  Term* state(Terms& terms, uint32_t begin, uint32_t end, uint32_t depth) const;
  uint32_t shortest(uint32_t begin, uint32_t end, uint32_t depth) const;

  std::shared_ptr<const std::string> storage_;
  SortedStrings strings_;
  std::vector<size_t> least_sizes_;  // the length of the shortest string in each block
  size_t greatest_size_ = 0;
  bool prefixes_;
};

}  // namespace cfg
