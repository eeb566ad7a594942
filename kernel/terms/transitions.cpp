#include "terms/transitions.hpp"

#include <algorithm>
#include <utility>

namespace cfg {

namespace {

constexpr size_t block_size = 8192;
constexpr size_t least_targets = 4;  // their room doubles from here

}  // namespace

Term** TransitionArena::allocate(size_t count) {
  if (blocks_.empty() || blocks_.back().size() + count > block_size)
    blocks_.emplace_back().reserve(block_size);
  auto& block = blocks_.back();
  block.resize(block.size() + count);
  return block.data() + block.size() - count;
}

size_t Transitions::make_table(const ByteSet& first, TransitionArena& arena) {
  const uint8_t sole_byte = std::exchange(begin_, first.lowest());
  const size_t cells = least_targets + (first.highest() - begin_) / sizeof(Term*) + 1;
  Term** table = arena.allocate(cells);
  table[last_number_ = 1] = sole_;
  targets_ = table;
  numbers_ = reinterpret_cast<uint8_t*>(table + least_targets);
  numbers_[sole_byte - begin_] = last_number_;
  return cells * sizeof(Term*);
}

size_t Transitions::add(uint8_t byte, const ByteSet& byte_class, Term* next, const ByteSet& first,
                        TransitionArena& arena) {
  if (empty()) {
    begin_ = byte, sole_ = next;
    return 0;
  }
  size_t memory = numbers_ ? 0 : make_table(first, arena);
  const size_t count = last_number_ + size_t{1};
  const size_t number = std::find(targets_, targets_ + count, next) - targets_;
  if (number > UINT8_MAX) return memory;  // the table is full, so this one is not memoized
  if (number == count) {
    if (count >= least_targets && std::has_single_bit(count)) {
      Term** larger = arena.allocate(2 * count);
      std::copy_n(std::exchange(targets_, larger), count, larger);
      memory += 2 * count * sizeof(Term*);
    }
    targets_[++last_number_] = next;
  }
  uint8_t* const numbers = numbers_;
  const uint8_t begin = begin_;
  byte_class.for_each([=](uint8_t each) { numbers[each - begin] = static_cast<uint8_t>(number); });
  return memory;
}

ByteSet Transitions::equivalent_bytes(uint8_t byte, const ByteSet& bytes) const {
  const uint8_t number = numbers_ ? numbers_[byte - begin_] : 0;
  if (!number) return bytes & ByteSet::range(byte, byte);
  return bytes.where([&](uint8_t other) { return numbers_[other - begin_] == number; });
}

}  // namespace cfg
