#include "terms/string_table.hpp"

#include <algorithm>
#include <iterator>

namespace cfg {

namespace {

constexpr size_t block = 128;

// Returns the offsets of the suffixes in sorted order. It uses prefix doubling (Manber and Myers,
// 1990), because comparing suffixes directly is quadratic on repetitive text. The initial ranks
// must be positive, since 0 stands for the end of the text.
std::vector<uint32_t> sort_suffixes(std::vector<uint32_t> ranks) {
  const size_t size = ranks.size();
  std::vector<std::pair<uint64_t, uint32_t>> keyed(size);
  for (size_t width = 1, distinct = 0; distinct < size; width *= 2) {
    for (uint32_t i = 0; i < size; ++i)
      keyed[i] = {uint64_t{ranks[i]} << 32 | (i + width < size ? ranks[i + width] : 0), i};
    std::ranges::stable_sort(keyed);
    distinct = 0;
    for (size_t i = 0; i < size; ++i) {
      if (i == 0 || keyed[i].first != keyed[i - 1].first) ++distinct;
      ranks[keyed[i].second] = static_cast<uint32_t>(distinct);
    }
  }
  for (size_t i = 0; i < size; ++i) ranks[i] = keyed[i].second;
  return ranks;
}

// Returns the sorted suffixes of `text`, each cut off at the first character that `alphabet` lacks.
std::vector<std::string_view> suffixes(std::string_view text, const Alphabet& alphabet) {
  std::vector<uint32_t> ranks(text.size());
  std::vector<size_t> sizes(text.size());
  size_t stop = text.size(), next = text.size();
  for (size_t i = text.size(); i-- > 0;) {
    ranks[i] = static_cast<uint8_t>(text[i]) + 2;
    if (utf8::is_continuation(text[i])) continue;
    if (!alphabet.has(text.substr(i, next - i))) stop = i, ranks[i] = 1;
    sizes[i] = stop - i;
    next = i;
  }
  std::vector<std::string_view> found;
  for (uint32_t i : sort_suffixes(std::move(ranks)))
    if (sizes[i] > 0) found.push_back(text.substr(i, sizes[i]));
  return found;
}

}  // namespace

std::shared_ptr<const LazyAutomaton> StringTable::of_strings(
    std::span<const std::string_view> strings) {
  std::vector<std::string_view> kept;
  const Alphabet unicode;
  std::ranges::copy_if(strings, std::back_inserter(kept),
                       [&](std::string_view string) { return unicode.has(string); });
  std::ranges::stable_sort(kept);
  // The bytes are stored in sorted order too, so that a walk reads memory sequentially.
  auto storage = std::make_shared<std::string>();
  for (std::string_view string : kept) storage->append(string);
  size_t offset = 0;
  for (std::string_view& string : kept)
    string = std::string_view(*storage).substr(std::exchange(offset, offset + string.size()),
                                               string.size());
  return std::make_shared<StringTable>(storage, std::move(kept), false);
}

std::shared_ptr<const LazyAutomaton> StringTable::of_spans(std::string_view text) {
  auto storage = std::make_shared<std::string>(text);
  return std::make_shared<StringTable>(storage, suffixes(*storage, {}), true);
}

StringTable::StringTable(std::shared_ptr<const std::string> storage,
                         std::vector<std::string_view> strings, bool prefixes)
    : storage_(std::move(storage)), strings_(std::move(strings)), prefixes_(prefixes) {
  bytes_.add(*storage_);
  for (uint32_t i = 0; i < strings_.size(); ++i) {
    if (i % block == 0) least_sizes_.push_back(SIZE_MAX);
    least_sizes_.back() = std::min(least_sizes_.back(), strings_[i].size());
    greatest_size_ = std::max(greatest_size_, strings_[i].size());
  }
}

std::shared_ptr<const LazyAutomaton> StringTable::restricted(const Alphabet& alphabet) const {
  std::vector<std::string_view> kept;
  if (prefixes_)
    kept = suffixes(*storage_, alphabet);
  else
    std::ranges::copy_if(strings_.all(), std::back_inserter(kept),
                         [&](std::string_view string) { return alphabet.has(string); });
  return std::make_shared<StringTable>(storage_, std::move(kept), prefixes_);
}

Term* StringTable::start(Terms& terms) const { return state(terms, 0, strings_.size(), 0); }

Term* StringTable::step(Terms& terms, const Term& from, uint8_t byte) const {
  const auto [begin, end] = strings_.group_of({from.min, from.max}, from.depth, byte);
  return state(terms, begin, end, from.depth + 1);
}

Term* StringTable::state(Terms& terms, uint32_t begin, uint32_t end, uint32_t depth) const {
  ByteSet first;
  strings_.for_each_group({begin, end}, depth, [&](uint8_t byte, auto) { first.add(byte); });
  const bool ends =
      begin < end && (strings_[begin].size() == depth ||
                      (prefixes_ && depth > 0 && !utf8::is_continuation(strings_[begin][depth])));
  return terms.automaton(shared_from_this(),
                         {begin, end, depth, first, ends ? 0 : shortest(begin, end, depth)});
}

// Returns the number of bytes from `depth` to the nearest end of a sentence. No sentence of the
// range may end at `depth` itself.
uint32_t StringTable::shortest(uint32_t begin, uint32_t end, uint32_t depth) const {
  if (begin == end) return unbounded;
  size_t least = SIZE_MAX;
  // One character is enough, and the first in sorted order has the shortest encoding.
  if (prefixes_) {
    std::string_view string = strings_[begin];
    for (least = depth + 1; least < string.size() && utf8::is_continuation(string[least]);) ++least;
  } else {
    for (uint32_t i = begin; i < end;) {
      bool whole = i % block == 0 && i + block <= end;
      least = std::min(least, whole ? least_sizes_[i / block] : strings_[i].size());
      i += whole ? block : 1;
    }
  }
  return capped(least - depth);
}

}  // namespace cfg
