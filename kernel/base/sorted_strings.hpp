// A sorted array of strings can be read as a trie. A node is the range of the strings that share a
// prefix, and `for_each_group` finds its children.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cfg {

class SortedStrings {
 public:
  struct Range {
    uint32_t begin, end;
  };

  explicit SortedStrings(std::vector<std::string_view> sorted) : strings_(std::move(sorted)) {
    common_.reserve(size());
    std::string_view previous;
    for (std::string_view string : strings_) {
      common_.push_back(
          static_cast<char>(std::ranges::mismatch(string, previous).in1 - string.begin()));
      previous = string.substr(0, longest_common);
    }
  }

  std::string_view operator[](uint32_t index) const { return strings_[index]; }
  uint32_t size() const { return static_cast<uint32_t>(strings_.size()); }
  const std::vector<std::string_view>& all() const { return strings_; }
  size_t memory() const { return strings_.capacity() * sizeof(strings_[0]) + common_.capacity(); }

  // Splits strings that share their first `length` bytes by the byte after those. Strings that end
  // there are in no group.
  template <class Visit>
  void for_each_group(Range range, size_t length, Visit visit) const {
    if (range.begin < range.end && strings_[range.begin].size() == length)
      range.begin = first_from(range, length, 0);
    while (range.begin < range.end) {
      const Range group = first_group(range, length);
      visit(static_cast<uint8_t>(strings_[group.begin][length]), group);
      range.begin = group.end;
    }
  }

  // Returns the group of `byte`, which must have one.
  Range group_of(Range range, size_t length, uint8_t byte) const {
    return first_group({first_from(range, length, byte), range.end}, length);
  }

 private:
  static constexpr size_t longest_common = UINT8_MAX;
  // To scan this much of `common_` is quicker than the cache misses of a binary search.
  static constexpr uint32_t longest_scan = 1024;

  // Returns the first string that has `byte` or a greater one after `length` bytes.
  uint32_t first_from(Range range, size_t length, int byte) const {
    auto found = std::partition_point(
        strings_.begin() + range.begin, strings_.begin() + range.end, [&](std::string_view string) {
          return string.size() == length || static_cast<uint8_t>(string[length]) < byte;
        });
    return static_cast<uint32_t>(found - strings_.begin());
  }

  // Returns the group of the first string. The next group begins where a string has only `length`
  // bytes in common with the one before it.
  Range first_group(Range range, size_t length) const {
    if (length < longest_common) {
      const uint32_t scanned = std::min(range.end, range.begin + longest_scan);
      const size_t end = std::string_view(common_.data(), scanned)
                             .find(static_cast<char>(length), range.begin + 1);
      if (end != std::string_view::npos) return {range.begin, static_cast<uint32_t>(end)};
      if (scanned == range.end) return range;
    }
    const uint8_t byte = strings_[range.begin][length];
    return {range.begin, first_from(range, length, byte + 1)};
  }

  std::vector<std::string_view> strings_;
  // The length of each string's common prefix with the one before it, up to `longest_common`.
  std::string common_;
};

}  // namespace cfg
