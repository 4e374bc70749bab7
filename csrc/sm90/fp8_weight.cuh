// From the packed weight to FP8 fragments: e4m3(code * scale / 8), by lookup.
//
// Every instruction here takes time from the tensor cores, and a lookup needs half as many as
// multiplying and converting. The eight magnitudes that a scale can give are eight bytes, from
// which one byte permutation picks four weights. So a lane must have many codes of one scale: as in
// thin_mainloop.cuh, ldmatrix gives it a whole block of two rows.
#pragma once

#include <cuda_fp8.h>

#include "common/select_bits.cuh"
#include "sm90/tile.cuh"

namespace ARCHFLAGS_NAMESPACE {

// The weights are divided by this. The rows' scales restore it, as a global scale could overflow.
constexpr float kFp8Restore = 8.0f;

constexpr int kPackedScales = 256;

// Byte i is the weight of code i.
__device__ __forceinline__ uint2 magnitudes_of(uint32_t packed_scale) {
  using D = Decode<NVFP4_FP16>;
  const auto scale = D::spread(D::scales(packed_scale << scale_position(0, 0), 0), 0);
  const auto two = [&](uint32_t codes) -> uint32_t {
    const auto product = __hmul2_rn(D::codes(pair_of_byte(codes)), scale);
    const auto exact = __hmul2_rn(product, __float2half2_rn(D::kRestore / kFp8Restore));
    return __nv_cvt_halfraw2_to_fp8x2(exact, __NV_SATFINITE, __NV_E4M3);
  };
  return {two(0x10) | two(0x32) << 16, two(0x54) | two(0x76) << 16};
}

// prmt takes a nibble for each byte from the selector's low half. __byte_perm would mask it first.
__device__ __forceinline__ uint32_t pick_bytes(uint2 bytes, uint32_t selector) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(bytes.x), "r"(bytes.y), "r"(selector));
  return picked;
}

// One lane's block of a chunk. Its four words are those of packed.cuh's `interleave`, so each of
// their halves has a code of each of four pairs:
//
//   pair  row  values   magnitude, from its top bit  sign
//   0     0    0 to 7   2 1 0                        9
//   1     1    0 to 7   6 5 4                        13
//   2     0    8 to 15  12 11 10                     3, of the other half
//   3     1    8 to 15  8 7 14                       15
class Fp8Block {
 public:
  // Where this lane reads in a stage's weight, which has the 128-byte swizzle.
  struct Offsets {
    __device__ Offsets() {
      const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32;
      const uint32_t pair = warp * 8 + lane % 8;
#pragma unroll
      for (int c = 0; c < kStepChunks; ++c) {
        codes[c] = swizzled(c * kChunkBytes + pair * 64 + lane / 8 * 16);
        scales[c] = swizzled(c * kChunkBytes + kChunkCodeBytes + threadIdx.x / 2 * 4);
      }
      turn = computed_once(32 + 3 - scale_position(lane, 0));  // 3: an entry has eight bytes
    }

    uint32_t codes[kStepChunks], scales[kStepChunks], turn;
  };

  __device__ __forceinline__ Fp8Block(const uint8_t* stage, int chunk, const Offsets& at,
                                      const uint2* magnitudes) {
    const uint32_t word = *reinterpret_cast<const uint32_t*>(stage + at.scales[chunk]);
    uint32_t a, b, c, d;
    load_matrices(a, b, c, d, stage + at.codes[chunk]);
    const uint32_t entries = rotate_left(word, at.turn) & 0x07F807F8;
    const auto* table = reinterpret_cast<const uint8_t*>(magnitudes);
    rows_[0] = *reinterpret_cast<const uint2*>(table + (entries & 0xFFFF));
    rows_[1] = *reinterpret_cast<const uint2*>(table + (entries >> 16));
    low_ = {__byte_perm(a, c, 0x6420), __byte_perm(b, d, 0x6420)};
    high_ = {__byte_perm(a, c, 0x7531), __byte_perm(b, d, 0x7531)};
  }

  // Values 8 * half to 8 * half + 7 of both rows, in the order 0 2 1 3, 4 6 5 7.
  __device__ __forceinline__ void decode(int half, uint32_t (&fragment)[4]) const {
    if (half == 0) {
      look_up(0, nibbles<3>(low_, 0), signs(high_, 1), fragment);
      look_up(1, nibbles<3>(low_, 4), signs(high_, 5), fragment);
    } else {
      const uint2 top = {select_bits(0x80808080, low_.x, high_.x),
                         select_bits(0x80808080, low_.y, high_.y)};
      look_up(0, nibbles<3>(high_, 2), signs(low_, 3, true), fragment);
      look_up(1, nibbles<2>(top, 6) | nibbles<1>(high_, 0, 2), signs(high_, 7), fragment);
    }
  }

 private:
  // `kBits` bits from bit `from` of each byte, at bit `to` of a nibble. The words take turns.
  template <int kBits>
  static __device__ __forceinline__ uint32_t nibbles(uint2 bytes, int from, int to = 0) {
    const auto moved = [](uint32_t word, int by) { return by < 0 ? word >> -by : word << by; };
    return select_bits(0x0F0F0F0F, moved(bytes.x, to - from), moved(bytes.y, 4 + to - from)) &
           ((1 << kBits) - 1 << to) * 0x11111111;
  }

  // That bit of each byte at the top of a byte, in the order of `nibbles`.
  static __device__ __forceinline__ uint2 signs(uint2 bytes, int bit, bool other_half = false) {
    return {pick_bytes(bytes, other_half ? 0x4051 : 0x5140) << (7 - bit),
            pick_bytes(bytes, other_half ? 0x6273 : 0x7362) << (7 - bit)};
  }

  __device__ __forceinline__ void look_up(int row, uint32_t codes, uint2 signs,
                                          uint32_t (&fragment)[4]) const {
    fragment[row] = pick_bytes(rows_[row], codes) | (signs.x & 0x80808080);
    fragment[row + 2] = pick_bytes(rows_[row], codes >> 16) | (signs.y & 0x80808080);
  }

  uint2 rows_[2];     // their magnitudes
  uint2 low_, high_;  // those bytes of each half: of words 0 and 2, and of words 1 and 3
};

}  // namespace ARCHFLAGS_NAMESPACE
