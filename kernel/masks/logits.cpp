#include "masks/logits.hpp"

#include <algorithm>
#include <array>

#if defined(__GNUC__) && defined(__x86_64__)
#define CFG_HAS_AVX2_PATH
#define CFG_INLINE [[gnu::always_inline]] inline
#else
#define CFG_INLINE inline
#endif

namespace cfg {

namespace {

template <class T>
constexpr std::array<T, 16> lane_bits = {1,   2,   4,    8,    16,   32,   64,    128,
                                         256, 512, 1024, 2048, 4096, 8192, 16384, 32768};

// The inner loop has no branch and a fixed length, so that compilers vectorize it.
template <class T>
CFG_INLINE bool select(const T* __restrict logits, T* __restrict out, size_t width,
                       std::span<const uint32_t> mask, T banned) {
  const size_t covered = std::min(width, mask.size() * 32);
  size_t token = 0;
  for (; token + 16 <= covered; token += 16) {
    const T bits = static_cast<T>(mask[token / 32] >> token % 32);
#pragma GCC unroll 1
    for (size_t lane = 0; lane < 16; ++lane) {
      const T logit = logits[token + lane];
      out[token + lane] = (bits & lane_bits<T>[lane]) ? logit : banned;
    }
  }
  for (; token < covered; ++token)
    out[token] = (mask[token / 32] >> token % 32 & 1) ? logits[token] : banned;
  std::fill(out + covered, out + width, banned);

  // Check that some allowed token was not already banned; the first non-zero word nearly always has
  // one. The bit pattern `banned - 1` is the lowest finite float, which some logits processors use
  // in place of minus infinity.
  for (size_t begin = 0; begin < covered; begin += 32)
    if (mask[begin / 32] &&
        std::any_of(out + begin, out + std::min(begin + 32, covered),
                    [&](T logit) { return logit != banned && logit != T(banned - 1); }))
      return true;
  return false;
}

#ifdef CFG_HAS_AVX2_PATH
template <class T>
[[gnu::target("avx2")]] bool select_avx2(const T* logits, T* out, size_t width,
                                         std::span<const uint32_t> mask, T banned) {
  return select(logits, out, width, mask, banned);
}
#endif

template <class T>
bool mask_as(const void* logits, void* out, size_t width, std::span<const uint32_t> mask,
             uint64_t banned) {
  auto* from = static_cast<const T*>(logits);
  auto* to = static_cast<T*>(out);
#ifdef CFG_HAS_AVX2_PATH
  if (__builtin_cpu_supports("avx2"))
    return select_avx2(from, to, width, mask, static_cast<T>(banned));
#endif
  return select(from, to, width, mask, static_cast<T>(banned));
}

}  // namespace

bool mask_row(const void* logits, void* out, size_t width, size_t size,
              std::span<const uint32_t> mask, uint64_t banned) {
  if (size == 2) return mask_as<uint16_t>(logits, out, width, mask, banned);
  if (size == 4) return mask_as<uint32_t>(logits, out, width, mask, banned);
  return mask_as<uint64_t>(logits, out, width, mask, banned);
}

}  // namespace cfg
