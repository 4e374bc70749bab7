// Rounds each row of x to e4m3, with a scale that takes its largest value to 448.
//
// Within a block of 16, values are stored in the order in which the packed weight's threads hold
// them: 0 1 8 9, 2 3 10 11, and so on. A sum does not care, as long as both operands agree.
#pragma once

#include <archflags/variant.h>
#include <cuda_fp8.h>

#include "common/dependent_launch.cuh"
#include "sm90/packed.cuh"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4;

constexpr int kRoundThreads = 256;

// The weights are divided by this. The rows' scales restore it, as a global scale could overflow.
constexpr float kFp8Restore = 8.0f;

struct RowsToRound {
  const uint4* x;
  uint4* codes;
  float* scales;
  uint32_t blocks;  // in a row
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

  const auto round = [&](uint32_t bits) -> uint32_t {
    const float2 pair = widen_pair<kType>(bits);
    return __nv_cvt_float2_to_fp8x2({pair.x * factor, pair.y * factor}, __NV_SATFINITE, __NV_E4M3);
  };
  const auto four = [&](uint32_t low, uint32_t high) { return round(low) | round(high) << 16; };
  uint4* codes = rows.codes + int64_t{blockIdx.x} * rows.blocks;
#pragma unroll 2
  for (uint32_t i = threadIdx.x; i < rows.blocks; i += kRoundThreads) {
    const uint4 a = x[2 * i], b = x[2 * i + 1];
    codes[i] = {four(a.x, b.x), four(a.y, b.y), four(a.z, b.z), four(a.w, b.w)};
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
