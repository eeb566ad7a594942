// A ByteSet is a set of byte values, stored as 256 bits.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace cfg {

class ByteSet {
 public:
  static ByteSet all() { return ~ByteSet(); }

  static ByteSet range(unsigned low, unsigned high) {
    ByteSet set;
    for (unsigned byte = low; byte <= high; ++byte) set.add(static_cast<uint8_t>(byte));
    return set;
  }

  void add(uint8_t byte) { words_[byte >> 6] |= uint64_t{1} << (byte & 63); }
  void add(std::string_view text) {
    for (char byte : text) add(static_cast<uint8_t>(byte));
  }
  bool contains(uint8_t byte) const { return words_[byte >> 6] >> (byte & 63) & 1; }
  bool empty() const { return !(words_[0] | words_[1] | words_[2] | words_[3]); }
  bool intersects(const ByteSet& other) const { return !(*this & other).empty(); }

  int size() const {
    int count = 0;
    for (uint64_t word : words_) count += std::popcount(word);
    return count;
  }

  // The number of members that are less than `byte`.
  int rank(uint8_t byte) const {
    int count = std::popcount(words_[byte >> 6] & ((uint64_t{1} << (byte & 63)) - 1));
    for (int i = 0; i < byte >> 6; ++i) count += std::popcount(words_[i]);
    return count;
  }

  // `lowest` and `highest` require a set that is not empty.
  uint8_t lowest() const {
    int i = 0;
    while (!words_[i]) ++i;
    return static_cast<uint8_t>(i * 64 + std::countr_zero(words_[i]));
  }
  uint8_t highest() const {
    int i = 3;
    while (!words_[i]) --i;
    return static_cast<uint8_t>(i * 64 + 63 - std::countl_zero(words_[i]));
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (int i = 0; i < 4; ++i)
      for (uint64_t word = words_[i]; word; word &= word - 1)
        visit(static_cast<uint8_t>(i * 64 + std::countr_zero(word)));
  }

  // Returns the members for which `test` is true.
  template <class Test>
  ByteSet where(Test test) const {
    ByteSet found;
    for (int i = 0; i < 4; ++i) {
      uint64_t bits = 0;
      for (uint64_t word = words_[i]; word; word &= word - 1)
        bits |= test(static_cast<uint8_t>(i * 64 + std::countr_zero(word))) ? word & (0 - word) : 0;
      found.words_[i] = bits;
    }
    return found;
  }

  ByteSet& operator|=(const ByteSet& other) {
    for (int i = 0; i < 4; ++i) words_[i] |= other.words_[i];
    return *this;
  }
  ByteSet& operator&=(const ByteSet& other) {
    for (int i = 0; i < 4; ++i) words_[i] &= other.words_[i];
    return *this;
  }
  friend ByteSet operator&(ByteSet a, const ByteSet& b) { return a &= b; }
  friend ByteSet operator~(ByteSet set) {
    for (uint64_t& word : set.words_) word = ~word;
    return set;
  }
  bool operator==(const ByteSet&) const = default;

  const std::array<uint64_t, 4>& words() const { return words_; }

 private:
  std::array<uint64_t, 4> words_{};
};

}  // namespace cfg
