// The packed weight layout: each thread's wgmma A fragments, ready to decode. Exported programs
// hold it under the name packed-sm90-v1, so it cannot change.
//
// The matrix is padded with zeros to 128 x 128 and cut into chunks of 128 rows by 64 values, with K
// running fastest. A chunk is 256 x 16 bytes of codes, then 64 x 8 bytes of scales. Thread t holds
// rows t / 4 * 2 and the next, which wgmma takes for its rows g and g + 8: that way a thread's
// outputs are neighbours. Word b of its 16 bytes is its fragment of block b.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "common/format.h"

namespace nvfp4::sm90 {

constexpr int kChunkRows = 128;
constexpr int kChunkDepth = 64;
constexpr int kChunkBlocks = kChunkDepth / kBlock;
constexpr int kChunkCodeBytes = kChunkRows * kChunkDepth / 2;
constexpr int kChunkBytes = kChunkCodeBytes + kChunkRows * kChunkBlocks;
constexpr int kStepChunks = 2;  // the main loop is unrolled over this many
constexpr int kStepDepth = kStepChunks * kChunkDepth;

NVFP4_HOST_DEVICE constexpr int64_t chunks_per_row(int64_t cols) {
  return ceil_div(cols, kStepDepth) * kStepChunks;
}

NVFP4_HOST_DEVICE constexpr int64_t packed_bytes(int64_t rows, int64_t cols) {
  return ceil_div(rows, kChunkRows) * chunks_per_row(cols) * kChunkBytes;
}

__device__ __forceinline__ uint32_t rotate_left(uint32_t word, int bits) {
  return __funnelshift_l(word, word, bits);
}

// A code with its sign in bit 15 and its magnitude in bits 8 to 6 is, as a bf16, its own value
// times 2^-126. A "pair" is two of those. Four pairs are interleaved in a word so that three come
// out with a shift and a mask, and the last with one operation more.
constexpr uint32_t kPairMask = 0x81C081C0;

__device__ __forceinline__ uint32_t interleave(const uint32_t (&pairs)[4]) {
  return pairs[0] >> 6 | pairs[1] >> 2 | rotate_left(pairs[2], 4) | (pairs[3] & 0x81808180) |
         (pairs[3] & 0x00400040) << 8;
}

__device__ __forceinline__ void deinterleave(uint32_t word, uint32_t (&pairs)[4]) {
  pairs[0] = word << 6 & kPairMask;
  pairs[1] = word << 2 & kPairMask;
  pairs[2] = rotate_left(word, 28) & kPairMask;
  pairs[3] = (word & 0x81808180) | (word >> 8 & 0x00400040);
}

__device__ __forceinline__ uint32_t pair_of_byte(uint32_t byte) {
  return ((byte * 0x1001 & 0x000F000F) * 0x1040) & kPairMask;
}

__device__ __forceinline__ uint32_t byte_of_pair(uint32_t pair) {
  const uint32_t nibbles = (pair >> 12 & 0x00080008) | (pair >> 6 & 0x00070007);
  return (nibbles | nibbles >> 12) & 0xFF;
}

// A scale word holds two blocks of two rows. Its bytes are e4m3 with a fifth exponent bit in place
// of the sign, set only for NaN. That decodes to NaN as fp16; as bf16 it overflows to infinity,
// which makes NaN of the zero codes that such a block has.
constexpr uint32_t kPackedNanScale = 0xFF;

NVFP4_HOST_DEVICE constexpr int scale_position(int block, int row) {
  return 4 + block % 2 * 8 + row * 16;
}

template <nvfp4_dtype kType>
struct Decode;

// The powers of two keep every product exact. What is left of them is kRestore.
template <>
struct Decode<NVFP4_BF16> {
  using Pair = __nv_bfloat162;
  static constexpr float kRestore = 0x1p8f;
  static __device__ __forceinline__ Pair from_bits(uint32_t bits) {
    return reinterpret_cast<const Pair&>(bits);
  }
  static __device__ __forceinline__ Pair codes(uint32_t pair) { return from_bits(pair); }
  static __device__ __forceinline__ void codes_of_word(uint32_t word, Pair (&all)[4]) {
    uint32_t pairs[4];
    deinterleave(word, pairs);
#pragma unroll
    for (int i = 0; i < 4; ++i) all[i] = codes(pairs[i]);
  }
  static __device__ __forceinline__ Pair scales(uint32_t word, int block) {
    const Pair tiny = from_bits(rotate_left(word, block % 2 * 24) & 0x0FF00FF0);
    return __hmul2_rn(__hmul2_rn(tiny, from_bits(0x7B807B80 /* 2^120 */)),
                      from_bits(0x7A807A80 /* 2^118 */));
  }
  static __device__ __forceinline__ Pair spread(Pair pair, int half) {
    return half ? __high2bfloat162(pair) : __low2bfloat162(pair);
  }
};

template <>
struct Decode<NVFP4_FP16> {
  using Pair = __half2;
  static constexpr float kRestore = 0x1p7f;
  static __device__ __forceinline__ Pair from_bits(uint32_t bits) {
    return reinterpret_cast<const Pair&>(bits);
  }
  // Times 9 puts a copy of the magnitude three bits up, where fp16 has it.
  static __device__ __forceinline__ Pair codes(uint32_t pair) {
    return from_bits(pair * 9 & 0x8E008E00);
  }
  // As `codes` of each pair. For two of them, the multiplication does the shift as well.
  static __device__ __forceinline__ void codes_of_word(uint32_t word, Pair (&all)[4]) {
    uint32_t pairs[4];
    deinterleave(word, pairs);
    all[0] = from_bits((word & kPairMask >> 6) * (9 << 6) & 0x8E008E00);
    all[1] = from_bits((word & kPairMask >> 2) * (9 << 2) & 0x8E008E00);
    all[2] = codes(pairs[2]);
    all[3] = codes(pairs[3]);
  }
  static __device__ __forceinline__ Pair scales(uint32_t word, int block) {
    const Pair small = from_bits(rotate_left(word, block % 2 * 24 + 3) & 0x7F807F80);
    return __hmul2_rn(small, from_bits(0x78007800 /* 2^15 */));
  }
  static __device__ __forceinline__ Pair spread(Pair pair, int half) {
    return half ? __high2half2(pair) : __low2half2(pair);
  }
};

// One thread's four A fragments of a chunk: code * scale / kRestore, exactly.
template <nvfp4_dtype kType>
__device__ __forceinline__ void decode_chunk(const uint8_t* chunk, uint32_t thread,
                                             uint32_t (&fragments)[kChunkBlocks][4]) {
  using D = Decode<kType>;
  const uint4 codes = reinterpret_cast<const uint4*>(chunk)[thread];
  const uint2 scales = reinterpret_cast<const uint2*>(chunk + kChunkCodeBytes)[thread / 4];
  const uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
  for (int block = 0; block < kChunkBlocks; ++block) {
    const auto rows = D::scales(block < 2 ? scales.x : scales.y, block);
    uint32_t pairs[4];
    deinterleave(words[block], pairs);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto product = __hmul2_rn(D::codes(pairs[i]), D::spread(rows, i % 2));
      fragments[block][i] = reinterpret_cast<const uint32_t&>(product);
    }
  }
}

}  // namespace nvfp4::sm90
