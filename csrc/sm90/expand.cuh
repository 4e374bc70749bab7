// Decodes an NVFP4 matrix to bf16, exactly, for wgmma's operand in shared memory.
#pragma once

#include <cuda_fp8.h>

#include "sm90/packed.cuh"

namespace nvfp4::sm90 {

constexpr int kExpandThreads = 256;

// out = code * scale, without the global scale. A thread takes half a block.
__device__ __forceinline__ void expand_share(const nvfp4_tensor& a, uint4* out) {
  using D = Decode<NVFP4_BF16>;
  const uint32_t blocks = a.cols / kBlock;
  const uint64_t half = uint64_t{blockIdx.x} * kExpandThreads + threadIdx.x;
  if (half / 2 >= a.rows * blocks) return;
  const uint32_t row = half / 2 / blocks, block = half / 2 - uint64_t{row} * blocks;
  const uint32_t codes = reinterpret_cast<const uint32_t*>(a.data)[half];
  const uint8_t bits = a.scales[scale_offset(a.layout, row, block, blocks)];
  const auto scale = __float2bfloat162_rn(__half2float(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3)));
  const auto decode = [&](int byte) {
    const auto tiny = D::codes(pair_of_byte(codes >> 8 * byte & 0xFF));
    const auto pair = __hmul2_rn(__hmul2_rn(tiny, D::from_bits(0x7E807E80 /* 2^126 */)), scale);
    return reinterpret_cast<const uint32_t&>(pair);
  };
  out[half] = {decode(0), decode(1), decode(2), decode(3)};
}

inline uint32_t expand_blocks(int64_t rows, int64_t cols) {
  return ceil_div(rows * cols / (kBlock / 2), kExpandThreads);
}

}  // namespace nvfp4::sm90
