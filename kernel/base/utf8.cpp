#include "base/utf8.hpp"

#include <algorithm>
#include <bit>

namespace cfg::utf8 {

namespace {

struct Continuation {
  uint8_t low, high, next;
};

// States 1 to 3 expect that many more continuation bytes. States 4 to 7 follow the lead bytes E0,
// ED, F0 and F4, whose second byte has a narrower range in order to exclude overlong forms,
// surrogates and values above U+10FFFF.
constexpr Continuation continuations[state_count] = {{},
                                                     {0x80, 0xBF, 0},
                                                     {0x80, 0xBF, 1},
                                                     {0x80, 0xBF, 2},
                                                     {0xA0, 0xBF, 1},
                                                     {0x80, 0x9F, 1},
                                                     {0x90, 0xBF, 2},
                                                     {0x80, 0x8F, 2}};

struct Block {
  uint32_t low, high;
  int length;
  uint8_t lead;
};

constexpr Block blocks[] = {{0, 0x7F, 1, 0},
                            {0x80, 0x7FF, 2, 0xC0},
                            {0x800, 0xD7FF, 3, 0xE0},
                            {0xE000, 0xFFFF, 3, 0xE0},
                            {0x10000, 0x10FFFF, 4, 0xF0}};

// Finds the longest range of code points from `low` whose encodings are a Cartesian product of byte
// ranges. Appends those byte ranges to `out`, and returns the last code point.
uint32_t encode_run(const Block& block, uint32_t low, uint32_t high, std::vector<ByteSet>& out) {
  int free = 0;  // trailing bytes that take all 64 values
  while (free + 1 < block.length) {
    uint32_t size = 1u << 6 * (free + 1);
    if (low % size || high - low + 1 < size) break;
    ++free;
  }
  uint32_t last = ((high + 1) >> 6 * free << 6 * free) - 1;
  if (free + 1 < block.length) last = std::min(last, low | ((1u << 6 * (free + 1)) - 1));

  for (int i = block.length - 1; i >= 0; --i) {
    auto byte = [&](uint32_t c) {
      return i == block.length - 1 ? block.lead | c >> 6 * i : 0x80 | (c >> 6 * i & 63);
    };
    out.push_back(ByteSet::range(byte(low), byte(last)));
  }
  return last;
}

}  // namespace

uint8_t step(uint8_t state, uint8_t byte) {
  if (state == invalid) return invalid;
  if (state != boundary) {
    const Continuation& wanted = continuations[state];
    return wanted.low <= byte && byte <= wanted.high ? wanted.next : invalid;
  }
  if (byte < 0x80) return boundary;
  if (byte < 0xC2 || byte > 0xF4) return invalid;
  if (byte < 0xE0) return 1;
  if (byte < 0xF0) return byte == 0xE0 ? 4 : byte == 0xED ? 5 : 2;
  return byte == 0xF0 ? 6 : byte == 0xF4 ? 7 : 3;
}

uint8_t step(uint8_t state, std::string_view bytes) {
  for (char byte : bytes) state = step(state, static_cast<uint8_t>(byte));
  return state;
}

uint32_t pop_character(std::string_view& text) {
  uint8_t lead = static_cast<uint8_t>(text[0]);
  int ones = std::countl_one(lead);
  uint32_t character = lead & 0x7F >> ones;
  for (int i = 1; i < ones; ++i) character = character << 6 | (text[i] & 63);
  text.remove_prefix(std::max(ones, 1));
  return character;
}

Ranges intersect(const Ranges& a, const Ranges& b) {
  Ranges common;
  for (size_t i = 0, j = 0; i < a.size() && j < b.size();) {
    uint32_t low = std::max(a[i].first, b[j].first), high = std::min(a[i].second, b[j].second);
    if (low <= high) common.emplace_back(low, high);
    ++(a[i].second < b[j].second ? i : j);
  }
  return common;
}

std::vector<std::vector<ByteSet>> byte_sequences(const Ranges& ranges) {
  std::vector<std::vector<ByteSet>> sequences;
  for (auto [first, last] : ranges) {
    for (const Block& block : blocks) {
      uint32_t high = std::min(last, block.high);
      for (uint32_t low = std::max(first, block.low); low <= high;) {
        std::vector<ByteSet> run;
        low = encode_run(block, low, high, run) + 1;
        // Merge two sequences that differ only in their last byte.
        if (!sequences.empty() && sequences.back().size() == run.size() &&
            std::equal(run.begin(), run.end() - 1, sequences.back().begin()))
          sequences.back().back() |= run.back();
        else
          sequences.push_back(std::move(run));
      }
    }
  }
  return sequences;
}

const std::vector<std::vector<ByteSet>>& all_sequences() {
  static const auto sequences = byte_sequences({{0, 0x10FFFF}});
  return sequences;
}

}  // namespace cfg::utf8
