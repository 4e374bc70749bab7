// From an NVFP4 matrix to the layout of packed.cuh. A thread moves two rows of one chunk,
// and a block a panel's four chunks, so that it reads whole 128-byte lines of each row.
#pragma once

#include <archflags/variant.h>
#include <cuda_runtime.h>

#include "sm90/packed.cuh"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4;
using namespace nvfp4::sm90;

constexpr int kRepackChunks = 4;
constexpr int kRepackThreads = kChunkRows / 2 * kRepackChunks;

// One thread's share, in both layouts.
class Share {
 public:
  __device__ Share(const nvfp4_tensor& w, uint8_t* packed) : w_(w) {
    const uint32_t chunks = chunks_per_row(w.cols), across = ceil_div(chunks, kRepackChunks);
    const uint32_t panel = blockIdx.x / across;
    const uint32_t chunk = blockIdx.x % across * kRepackChunks + threadIdx.x % kRepackChunks;
    const uint32_t pair = threadIdx.x / kRepackChunks;
    uint8_t* start = packed + (int64_t{panel} * chunks + chunk) * kChunkBytes;
    exists = chunk < chunks;
    codes = reinterpret_cast<uint4*>(start) + pair * 4;
    scales = reinterpret_cast<uint2*>(start + kChunkCodeBytes) + pair;
    row_ = panel * kChunkRows + pair * 2;
    block_ = chunk * kChunkBlocks;
    blocks_ = w.cols / kBlock;
  }

  __device__ bool has(int row, int block) const {
    return row_ + row < w_.rows && block_ + block < blocks_;
  }
  __device__ uint2& plain_codes(int row, int block) const {
    return reinterpret_cast<uint2*>(w_.data)[int64_t{row_ + row} * blocks_ + block_ + block];
  }
  __device__ uint8_t& plain_scale(int row, int block) const {
    return w_.scales[scale_offset(w_.layout, row_ + row, block_, blocks_) + block];
  }

  bool exists;
  uint4* codes;  // of the four threads that will hold these rows
  uint2* scales;

 private:
  const nvfp4_tensor& w_;
  uint32_t row_, block_, blocks_;
};

__device__ __forceinline__ void pack_share(const nvfp4_tensor& w, uint8_t* packed) {
  const Share share(w, packed);
  if (!share.exists) return;
  uint2 codes[kChunkBlocks][2] = {};
  uint32_t bytes[kChunkBlocks][2] = {};
#pragma unroll
  for (int i = 0; i < 2 * kChunkBlocks; ++i) {
    const int block = i % kChunkBlocks, row = i / kChunkBlocks;
    if (!share.has(row, block)) continue;
    codes[block][row] = __ldg(&share.plain_codes(row, block));
    bytes[block][row] = __ldg(&share.plain_scale(row, block));
  }
  uint32_t words[4][kChunkBlocks], scales[2] = {};
#pragma unroll
  for (int block = 0; block < kChunkBlocks; ++block) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      // A packed scale has no sign, so a negative one hands it to its codes.
      const uint32_t signs = bytes[block][row] >> 7 ? 0x88888888 : 0;
      codes[block][row].x ^= signs;
      codes[block][row].y ^= signs;
      const uint32_t scale = bytes[block][row] & 0x7F;
      scales[block / 2] |=
          rotate_left(scale == kNanScale ? kPackedNanScale : scale, scale_position(block, row));
    }
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      const auto pair = [&](uint32_t half) { return pair_of_byte(half >> 8 * lane & 0xFF); };
      const auto& [upper, lower] = codes[block];
      words[lane][block] = interleave({pair(upper.x), pair(lower.x), pair(upper.y), pair(lower.y)});
    }
  }
#pragma unroll
  for (int lane = 0; lane < 4; ++lane) {
    share.codes[lane] = {words[lane][0], words[lane][1], words[lane][2], words[lane][3]};
  }
  *share.scales = {scales[0], scales[1]};
}

__global__ void __launch_bounds__(kRepackThreads)
    pack_kernel(const __grid_constant__ nvfp4_tensor w, uint8_t* packed) {
  pack_share(w, packed);
}

// Packing on every call moves the weight two more times, which a small product cannot win back.
inline const char* too_small_to_pack(int64_t m) {
  return m > 64 ? nullptr : "up to 64 rows, portable is faster than packing the weight first";
}

inline uint32_t repack_blocks(const nvfp4_tensor& w) {
  return ceil_div(w.rows, kChunkRows) * ceil_div(chunks_per_row(w.cols), kRepackChunks);
}

inline cudaError_t pack(const nvfp4_tensor& w, uint8_t* packed, cudaStream_t stream) {
  pack_kernel<<<repack_blocks(w), kRepackThreads, 0, stream>>>(w, packed);
  return cudaGetLastError();
}

}  // namespace ARCHFLAGS_NAMESPACE
