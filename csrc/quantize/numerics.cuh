// The steps of the format that every variant shares. The `_rn` intrinsics keep the compiler from
// fusing or approximating a step, which would change bytes.
#pragma once

#include <archflags/variant.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>
#include <cstdint>
#include <cstring>

#include "common/quantize.h"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4;

constexpr uint32_t kRhtSigns = 0xD7E8;  // element i is negated where bit i is set
constexpr float kMaxE2m1 = 6.f;
constexpr float kMaxE4m3 = 448.f;

// The bits of a pair of 16-bit values.
template <class Pair>
__device__ __forceinline__ uint32_t word_of(const Pair& pair) {
  uint32_t word;
  memcpy(&word, &pair, sizeof word);
  return word;
}

// What follows from a tensor's amax, or from a stored scale, which keeps its every bit.
class TensorScale {
 public:
  __device__ TensorScale(float value, Calibration kind) {
    if (kind == Calibration::kAmax) {
      usable_ = value >= 0.f && value <= FLT_MAX;
      encode_ =
          usable_ && value > 0.f ? fminf(__fdiv_rn(kMaxE2m1 * kMaxE4m3, value), FLT_MAX) : 1.f;
    } else {
      usable_ = value >= FLT_MIN && value <= FLT_MAX;
      encode_ = !usable_ ? 1.f : kind == Calibration::kDivisor ? value : __frcp_rn(value);
    }
    decode_ = usable_ && kind == Calibration::kGlobalScale ? value : __frcp_rn(encode_);
  }

  // A kernel cannot refuse a bad given value, so it makes every value NaN.
  __device__ float global_scale() const { return usable_ ? decode_ : __int_as_float(0x7FC00000); }

  // A value in units of the global scale.
  __device__ float encoded(float value) const { return __fmul_rn(value, encode_); }

  // Turns a block's amax into its scale, before rounding.
  __device__ float block_factor() const { return __fmul_rn(encode_, 1.f / kMaxE2m1); }

  // Turns a block's values into their codes, before rounding.
  __device__ float multiplier(float block_scale) const {
    return fminf(__frcp_rn(__fmul_rn(block_scale, decode_)), FLT_MAX);
  }

 private:
  bool usable_;
  float encode_, decode_;
};

// The 16-point Hadamard transform, unscaled.
__device__ __forceinline__ void butterflies(float (&v)[kBlock]) {
#pragma unroll
  for (int stride = 1; stride < kBlock; stride *= 2) {
#pragma unroll
    for (int i = 0; i < kBlock; ++i) {
      if (i & stride) continue;
      const float a = v[i], b = v[i + stride];
      v[i] = __fadd_rn(a, b);
      v[i + stride] = __fsub_rn(a, b);
    }
  }
}

__device__ __forceinline__ void flip_signs(float (&v)[kBlock]) {
#pragma unroll
  for (int i = 0; i < kBlock; ++i) v[i] = kRhtSigns >> i & 1 ? -v[i] : v[i];
}

// The transform's last step. With a zero in the low half, the converted pair is the fp32 result.
__device__ __forceinline__ float finish_rht(float sum) {
  return __uint_as_float(word_of(__floats2bfloat162_rn(0.f, __fmul_rn(sum, 0.25f))));
}

__device__ __forceinline__ void apply_rht(float (&v)[kBlock]) {
  flip_signs(v);
  butterflies(v);
#pragma unroll
  for (float& value : v) value = finish_rht(value);
}

// Philox4x32-10. Element i of an output takes half-word i % 8 of counter i / 8.
__device__ __forceinline__ uint4 random_bits(uint64_t counter, uint64_t seed) {
  uint4 c = {static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), 0, 0};
  uint2 key = {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const uint64_t p0 = uint64_t{0xD2511F53} * c.x, p1 = uint64_t{0xCD9E8D57} * c.z;
    c = {static_cast<uint32_t>(p1 >> 32) ^ c.y ^ key.x, static_cast<uint32_t>(p1),
         static_cast<uint32_t>(p0 >> 32) ^ c.w ^ key.y, static_cast<uint32_t>(p0)};
    key = {key.x + 0x9E3779B9, key.y + 0xBB67AE85};
  }
  return c;
}

// Eight codes, with no table or special instruction. Ties go to the even code.
__device__ __forceinline__ uint32_t encode_nearest(const float* v, float multiplier) {
  uint32_t codes = 0;
  for (int i = 0; i < 8; ++i) {
    const float value = __fmul_rn(v[i], multiplier), a = fabsf(value);
    const uint32_t code = (a > 0.25f) + (a >= 0.75f) + (a > 1.25f) + (a >= 1.75f) + (a > 2.5f) +
                          (a >= 3.5f) + (a > 5.f);
    codes |= (code + (signbit(value) ? 8 : 0)) << 4 * i;
  }
  return codes;
}

// Eight codes, rounded stochastically. Blackwell's `cvt.rs` would give other bytes, and only some
// of its GPUs have it.
__device__ __forceinline__ uint32_t encode_stochastic(const float* v, float multiplier,
                                                      uint64_t counter, uint64_t seed) {
  const uint4 bits = random_bits(counter, seed);
  const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
  uint32_t codes = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float size = fminf(fabsf(__fmul_rn(v[i], multiplier)), kMaxE2m1);
    // The code with 16 fractional bits is the least of the lines through the three step sizes.
    const uint32_t halves = __float2uint_rz(size * 0x1p17f);
    const uint32_t place = min(halves, min(halves / 2 + (2 << 16), halves / 4 + (4 << 16)));
    const uint32_t code = (place + (words[i / 2] >> i % 2 * 16 & 0xFFFF)) >> 16;
    codes |= (code | __float_as_uint(v[i]) >> 31 << 3) << 4 * i;
  }
  return codes;
}

// The two factors that turn a code into a value, to be applied in this order.
struct DecodeFactors {
  float first, second;

  __device__ DecodeFactors(float block_scale, float global_scale, bool divide) {
    first = divide ? __fdiv_rn(block_scale, global_scale) : block_scale;
    second = divide ? 1.f : global_scale;
  }

  __device__ float operator()(float code) const {
    return __fmul_rn(__fmul_rn(code, first), second);
  }
};

}  // namespace ARCHFLAGS_NAMESPACE
