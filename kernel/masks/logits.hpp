// Applies a bitmask to a row of logits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace cfg {

// Copies `width` logits of `size` bytes each (2, 4 or 8), with `banned` for those that the mask
// lacks or does not reach. Logits are only moved and compared, so their format does not matter.
// Returns false if the whole row is then `banned`.
bool mask_row(const void* logits, void* out, size_t width, size_t size,
              std::span<const uint32_t> mask, uint64_t banned);

}  // namespace cfg
