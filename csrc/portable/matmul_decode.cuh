// Exact decoding of NVFP4 to fp16 or bf16 in registers, in 15 instructions for 8 values.
//
// A code's exponent and mantissa bits, moved to the lowest exponent bits and the highest mantissa
// bit of a wider float, are its value times a power of two; 0.5 becomes a subnormal. One packed
// multiply by the block's scale, made as large as the format allows, then gives value / 128.
#pragma once

#include <archflags/variant.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "common/format.h"
#include "common/mma16.cuh"
#include "common/select_bits.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr float kDecodeGain = 128.0f;
constexpr int kScaleValues = 256;

// What `decode` multiplies by, for one e4m3 scale.
template <class Format>
__device__ __forceinline__ uint32_t decode_factor(uint32_t scale) {
  const uint32_t magnitude = scale & 0x7F;
  if (magnitude == nvfp4::kNanScale) return 0x7FFF7FFF;  // a NaN in both formats
  // The same move of bits turns e4m3 into an fp16 that is 256 times too small.
  const float value = __half2float(__ushort_as_half((scale & 0x80) << 8 | magnitude << 7));
  return Format::twice(value * (Format::kExponentBits == 5 ? 0x1p15f : 0x1p127f));
}

// Two codes this many bits apart can be spread at once without meeting.
template <class Format>
constexpr int kCodesApart = Format::kExponentBits == 5 ? 8 : 4;

// Eight codes to four registers, each with values i and i + 4. For bf16, i is 3, 2, 1, 0 in turn,
// and for fp16 it is 3, 1, 2, 0: an MMA takes two registers that come from the same spread.
template <class Format>
__device__ __forceinline__ void decode(uint32_t codes, uint32_t factor, uint32_t (&pairs)[4]) {
  constexpr int kDrop = Format::kExponentBits - 2;  // how far a top nibble's magnitude moves down
  constexpr int kApart = kCodesApart<Format>;
  constexpr int kUp = 12 - kApart;  // brings the other codes to where the first were
  constexpr uint32_t kSigns = 0x80008000u | 0x80008000u >> kApart;
  constexpr uint32_t kValue = 0x80008000u | 0x70007000u >> kDrop;
  const uint32_t spreads[] = {select_bits(kSigns, codes, codes >> kDrop),
                              select_bits(kSigns, codes << kUp, codes << (kUp - kDrop))};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    pairs[i] = Format::multiply(spreads[i / 2] << (i % 2 * kApart) & kValue, factor);
  }
}

// Eight 16-bit values in the order of `decode`.
template <class Format>
__device__ __forceinline__ void interleave(const uint4& values, uint32_t (&pairs)[4]) {
  constexpr int kThird = kCodesApart<Format> / 4;  // where the third value goes
  pairs[0] = __byte_perm(values.y, values.w, 0x7632);
  pairs[kThird] = __byte_perm(values.y, values.w, 0x5410);
  pairs[3 - kThird] = __byte_perm(values.x, values.z, 0x7632);
  pairs[3] = __byte_perm(values.x, values.z, 0x5410);
}

}  // namespace ARCHFLAGS_NAMESPACE
