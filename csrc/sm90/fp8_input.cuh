// Rounds each row of x to e4m3, with a scale that takes its largest value to 448.
//
// The values of a chunk are stored in the order of fp8_weight.cuh's fragments: 0 2 1 3 of each of
// its four blocks, then 4 6 5 7 of each, and so on. A sum does not care, as long as both operands
// agree. Zeros fill a row's last chunk.
#pragma once

#include <archflags/variant.h>
#include <cuda_fp8.h>

#include "common/dependent_launch.cuh"
#include "sm90/fp8_weight.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kRoundThreads = 256;

struct RowsToRound {
  const uint4* x;
  uint4* codes;
  float* scales;
  uint32_t blocks, padded_blocks;  // in a row of x, and in one of `codes`
};

template <nvfp4_dtype kType>
__device__ __forceinline__ float2 widen_pair(uint32_t bits) {
  const auto pair = sm90::Decode<kType>::from_bits(bits);
  return {__low2float(pair), __high2float(pair)};
}

// A block takes a row, and reads it twice. The second read comes from the cache.
template <nvfp4_dtype kType>
__global__ void __launch_bounds__(kRoundThreads) round_rows_kernel(const RowsToRound rows) {
  __shared__ uint32_t of_warps[kRoundThreads / 32];
  const uint4* x = rows.x + int64_t{blockIdx.x} * rows.blocks * 2;
  follow_previous_kernel<true>();

  // Magnitudes order as integers, with NaN above infinity.
  uint32_t largest = 0;
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < 2 * rows.blocks; i += kRoundThreads) {
    const uint4 v = x[i];
    for (const uint32_t pair : {v.x, v.y, v.z, v.w}) largest = __vmaxu2(largest, pair & 0x7FFF7FFF);
  }
  of_warps[threadIdx.x / 32] = __reduce_max_sync(~0u, max(largest & 0xFFFF, largest >> 16));
  __syncthreads();
  largest = __reduce_max_sync(~0u, of_warps[threadIdx.x % (kRoundThreads / 32)]);

  // The floor keeps the factor finite. A row that is not finite gives NaN throughout.
  const float amax = widen_pair<kType>(largest).x;
  const float scale = isfinite(amax) ? fmaxf(amax / 448.0f, 0x1p-120f) : __int_as_float(0x7FC00000);
  const float factor = 1.0f / scale;
  if (threadIdx.x == 0) rows.scales[blockIdx.x] = kFp8Restore * scale;

  const auto round = [&](float first, float second) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({first * factor, second * factor}, __NV_SATFINITE, __NV_E4M3);
  };
  const auto four = [&](uint32_t block, uint32_t quarter) {
    const uint2 v =
        block < rows.blocks ? reinterpret_cast<const uint2*>(x)[4 * block + quarter] : uint2{};
    const float2 a = widen_pair<kType>(v.x), b = widen_pair<kType>(v.y);
    return round(a.x, b.x) | round(a.y, b.y) << 16;
  };
  uint4* codes = rows.codes + int64_t{blockIdx.x} * rows.padded_blocks;
#pragma unroll 2
  for (uint32_t i = threadIdx.x; i < rows.padded_blocks; i += kRoundThreads) {
    const uint32_t q = i % 4, b = i - q;
    codes[i] = {four(b, q), four(b + 1, q), four(b + 2, q), four(b + 3, q)};
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
