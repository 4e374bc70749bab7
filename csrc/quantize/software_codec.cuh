// e2m1 without the hardware conversion. See quantize/blocks.cuh for what a Codec is.
//
// Every boundary between two codes is a multiple of 1/4. So the code of a magnitude a follows from
// floor(4a) + ceil(4a), which is even on such a multiple and odd between two, ties included. A
// table of 42 bytes holds the answers; it spans 11 banks, so a warp's look-ups never conflict.
#pragma once

#include "quantize/numerics.cuh"

namespace ARCHFLAGS_NAMESPACE {

class SoftwareCodec {
 public:
  __device__ __forceinline__ void prepare() {
    const uint32_t i = threadIdx.x;  // 8a
    if (i <= kLast) {
      codes_[kLast - i] =
          (i > 2) + (i >= 6) + (i > 10) + (i >= 14) + (i > 20) + (i >= 28) + (i > 40);
    }
  }

  __device__ __forceinline__ uint2 encode(const float (&v)[kBlock], float multiplier) const {
    return {encode_eight(v, multiplier), encode_eight(v + 8, multiplier)};
  }

  static __device__ __forceinline__ void decode(uint32_t codes, float* v) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // In the lowest exponent bits and the top fraction bit, a code is its value times 2^-126.
      const int32_t top = codes << (28 - 4 * i);
      v[i] = __int_as_float(top >> 6 & 0x81C00000) * 0x1p126f;
    }
  }

 private:
  static constexpr uint32_t kLast = 41;  // every larger sum has the same code

  // kLast - floor(4a) - ceil(4a), or 0. The results are subnormal, so their bits are the integers,
  // and counting down lets saturation clamp them for free.
  static __device__ __forceinline__ uint32_t table_index(float a) {
    const float less_floor = __fmaf_ru(a, -4 * FLT_TRUE_MIN, kLast * FLT_TRUE_MIN);
    return __float_as_uint(__saturatef(__fmaf_rz(a, -4 * FLT_TRUE_MIN, less_floor)));
  }

  __device__ __forceinline__ uint32_t encode_eight(const float* v, float multiplier) const {
    uint32_t sizes = 0, top_nibbles = 0;
#pragma unroll
    for (int i = 7; i >= 0; --i) {
      const float value = __fmul_rn(v[i], multiplier);
      sizes = sizes * 16 + codes_[table_index(fabsf(value))];
      top_nibbles = __funnelshift_l(__float_as_uint(value), top_nibbles, 4);
    }
    return sizes | (top_nibbles & 0x88888888);
  }

  uint8_t codes_[kLast + 1];
};

}  // namespace ARCHFLAGS_NAMESPACE
