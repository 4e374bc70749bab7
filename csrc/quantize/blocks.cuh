// What the tuned quantizers do with a block that a thread holds in registers.
//
// They take a Codec, which converts between fp32 and e2m1:
//   void prepare();                                   by all threads, before a barrier
//   uint2 encode(const float (&v)[16], float m);      the nearest codes of v[i] * m
//   static void decode(uint32_t codes, float* v);     eight values
#pragma once

#include "quantize/splits.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kThreads = 256;  // of the kernels that use no tile
constexpr uint32_t kInfinityBits = 0x7F800000;

// Swizzled scales put rows that are 32 apart side by side, so a thread takes four such rows.
constexpr int kRowStep = 32;
constexpr int kSteps = kSwizzleRows / kRowStep;

// The bits of the largest magnitude. They order as integers, with NaN above infinity.
__device__ __forceinline__ uint32_t amax_bits(const float (&v)[kBlock]) {
#if ARCHFLAGS_HAS_BF16_MMA  // `max.NaN` came with the same generation
  float amax = fabsf(v[0]);
#pragma unroll
  for (int i = 1; i < kBlock; ++i) asm("max.NaN.f32 %0, %0, %1;" : "+f"(amax) : "f"(fabsf(v[i])));
  return __float_as_uint(amax);
#else
  uint32_t amax = 0;
#pragma unroll
  for (float value : v) amax = max(amax, __float_as_uint(value) & 0x7FFFFFFF);
  return amax;
#endif
}

// The bits of the largest finite magnitude.
__device__ __forceinline__ uint32_t finite_amax_bits(const float (&v)[kBlock]) {
  uint32_t amax = amax_bits(v);
  if (amax >= kInfinityBits) {
    float finite[kBlock];
#pragma unroll
    for (int i = 0; i < kBlock; ++i) finite[i] = fabsf(v[i]) <= FLT_MAX ? v[i] : 0.f;
    amax = amax_bits(finite);
  }
  return amax;
}

// The nearest e4m3 of a value from 0 to 448. Adding 2^20 times its power of two leaves three
// fractional bits; the subnormals share the step of 2^-6.
__device__ __forceinline__ uint32_t encode_e4m3(float value) {
  constexpr uint32_t kLeastNormal = (127 - 6) << 23;
  const uint32_t power = max(__float_as_uint(value) & kInfinityBits, kLeastNormal);
  const uint32_t sum = __float_as_uint(__fmaf_rn(__uint_as_float(power), 0x1p20f, value));
  return (sum & 0xFF) + ((power - kLeastNormal) >> 20);
}

__device__ __forceinline__ float decode_e4m3(uint32_t code) {
  const float value = __uint_as_float((code & 0x80) << 24 | (code & 0x7F) << 20) * 0x1p120f;
  return (code & 0x7F) == kNanScale ? __int_as_float(0x7FC00000) : value;
}

// In shared memory. A block has one of 128 scales, so their exact divisions are made once.
struct ScaleTable {
  static constexpr int kEntries = 128;

  float multiplier[kEntries];
  float block_factor;

  __device__ void prepare(const TensorScale& scale, int entry) {
    multiplier[entry] = scale.multiplier(decode_e4m3(entry));
    if (entry == 0) block_factor = scale.block_factor();
  }

  __device__ uint32_t scale_of(uint32_t amax) const {
    const float size = __uint_as_float(amax), scale = __fmul_rn(size, block_factor);
#if ARCHFLAGS_HAS_FP8_MMA  // the e4m3 conversion came with the same generation
    // It keeps NaN but saturates infinity, so a product with zero turns that into NaN first.
    uint16_t code;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;"
        : "=h"(code)
        : "f"(__fmaf_rn(size, 0.f, scale)));
    return code;
#else
    static_assert(kNanScale == 0x7E + 1);  // NaN and infinity are clamped to 448, which is 0x7E
    return encode_e4m3(fminf(scale, kMaxE4m3)) + (amax >= kInfinityBits);
#endif
  }
};

// A block that holds NaN or infinity gets zeros. A mask costs fewer instructions than a branch.
__device__ __forceinline__ uint2 unless_nan(uint32_t scale, uint2 codes) {
  const uint32_t mask = static_cast<int32_t>(scale - kNanScale) >> 31;
  return {codes.x & mask, codes.y & mask};
}

// Byte i of `scales` belongs to (row + 32 i, block), for i below `steps`, and is zero past the
// matrix. The whole warp calls this; each four lanes hold the four blocks of one swizzled tile.
__device__ __forceinline__ void store_scales(const Destination& to, nvfp4_layout layout,
                                             uint32_t row, uint32_t block, uint32_t scales,
                                             uint32_t steps) {
  if (layout == NVFP4_LAYOUT_LINEAR) {
#pragma unroll
    for (uint32_t i = 0; i < kSteps; ++i) {
      if (i < steps && row + i * kRowStep < to.rows && block < to.blocks) {
        to.scales[scale_offset(layout, row + i * kRowStep, block, to.blocks)] = scales >> 8 * i;
      }
    }
    return;
  }
  // Transposing the 4 x 4 bytes lets the warp write whole sectors with one store.
  const uint32_t lane = threadIdx.x % kSwizzleBlocks;
  scales = __byte_perm(scales, __shfl_xor_sync(~0u, scales, 1), lane & 1 ? 0x3715 : 0x6240);
  scales = __byte_perm(scales, __shfl_xor_sync(~0u, scales, 2), lane & 2 ? 0x3276 : 0x5410);
  if (lane < steps && block - lane < to.blocks) {
    const int64_t offset =
        scale_offset(NVFP4_LAYOUT_SWIZZLED, row + lane * kRowStep, block - lane, to.blocks);
    *reinterpret_cast<uint32_t*>(to.scales + offset) = scales;
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
