// `mask_row` applies a token bitmask to a row of logits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace cfg {

// Copies `width` logits of `size` bytes each (2, 4 or 8) to `out`, and writes `banned` for the
// tokens that the mask forbids or is too short to cover. Logits are only copied and compared as
// integers, so any floating-point format works. Returns false if no token is left with a usable
// logit.
bool mask_row(const void* logits, void* out, size_t width, size_t size,
              std::span<const uint32_t> mask, uint64_t banned);

}  // namespace cfg
