// A stage of the TMA kernel, 128 x 128 x 128: how it is filled, and a warp's share of its product.
//
// Swizzled scales are copied as they are. They cut 128 rows into four runs of 32, and keep the same
// 8 rows of every run, a "comb", in 128 adjacent bytes. So a warp works on combs: one word to a
// lane gives it a comb's scales with no bank conflict, each in the lane where the MMA wants it.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

#include "common/mbarrier.cuh"
#include "common/tensor_map.h"
#include "sm12x/math.cuh"

namespace ARCHFLAGS_NAMESPACE {

using TmaTile = TileAt<kTmaKernel>;

constexpr int kRunRows = kSwizzleRows / kScaleRuns;
constexpr int kCombRows = 8;                                      // in each run
constexpr int kCombsB = kRunRows / kCombRows / TmaTile::kWarpsN;  // to a warp, which has one of a
static_assert(TmaTile::kM == kSwizzleRows && TmaTile::kN == kSwizzleRows &&
              TmaTile::kWarpsM * kCombRows == kRunRows && TmaTile::kSteps == 2);

// One operand's part of a stage: its codes, then a tile of scales for each step.
struct TmaOperand {
  static constexpr int kRowBytes = TmaTile::kK / 2;
  static constexpr int kCodeBytes = kSwizzleRows * kRowBytes;
  static constexpr int kBytes = kCodeBytes + TmaTile::kSteps * kSwizzleBytes;
  static constexpr int kScaleElements = (kBytes - kCodeBytes) / sizeof(uint64_t);
  static_assert(kRowBytes == 64 && kBytes % 512 == 0, "as the 64-byte swizzle needs");

  // Scales are a matrix too, with a row for each 128 rows, so a step past K gets zeros for both.
  cudaError_t describe(const nvfp4_tensor& tensor) {
    const uint64_t rows = tensor.rows, k = tensor.cols;
    const auto encode = [](const BoxedMatrix& matrix, CUtensorMap& map) {
      const cudaError_t error = encode_map(matrix, map);
      keep_inside_tensor(map, matrix.bytes());
      return error;
    };
    const cudaError_t error = encode({tensor.data, CU_TENSOR_MAP_DATA_TYPE_UINT8, 1, rows, k / 2,
                                      kSwizzleRows, kRowBytes, CU_TENSOR_MAP_SWIZZLE_64B},
                                     codes);
    if (error != cudaSuccess) return error;
    return encode({tensor.scales, CU_TENSOR_MAP_DATA_TYPE_UINT64, sizeof(uint64_t),
                   ceil_div(rows, kSwizzleRows), k / kStep * kSwizzleBytes / sizeof(uint64_t), 1,
                   kScaleElements, CU_TENSOR_MAP_SWIZZLE_NONE},
                  scales);
  }

  __device__ __forceinline__ void prefetch() const {
    prefetch_map(codes);
    prefetch_map(scales);
  }

  __device__ __forceinline__ void copy(uint32_t to, int row, int tile, uint32_t barrier) const {
    copy_box(to, codes, tile * kRowBytes, row, barrier);
    copy_box(to + kCodeBytes, scales, tile * kScaleElements, row / kSwizzleRows, barrier);
  }

  static __device__ __forceinline__ int codes_at(int row, int chunk) {
    return row * kRowBytes + (chunk ^ (row / 2 % 4)) * kChunkBytes;
  }

  static __device__ __forceinline__ int scales_at(int comb, int lane) {
    return kCodeBytes + comb * kBankBytes + lane * sizeof(uint32_t);
  }

  CUtensorMap codes, scales;

 private:
  // On 12.x the form with .shared::cluster, which Hopper's kernels use, is a slow call.
  static __device__ __forceinline__ void copy_box(uint32_t to, const CUtensorMap& map, int column,
                                                  int row, uint32_t barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(&map), "r"(column), "r"(row), "r"(barrier)
        : "memory");
  }
};

constexpr int kTmaStageBytes = 2 * TmaOperand::kBytes;

// A warp's 32 x 64 outputs. A lane has, in each run of a, one row, and in each run of each comb of
// b, two adjacent columns. A fragment of a is two runs.
struct CombSums {
  __device__ __forceinline__ float get(int a_run, int comb, int b_run, int column) const {
    return at[a_run / 2][comb][b_run][a_run % 2 * 2 + column];
  }

  float at[kScaleRuns / 2][kCombsB][kScaleRuns][4];
};

// A warp's operands for one step of 64 values, in registers.
class CombStep {
 public:
  __device__ __forceinline__ CombStep(const Position<TmaTile>& at, int step) {
    const int row = at.lane % 8, low = at.lane / 8 % 2, high = at.lane / 16;
    const int a_comb = at.warp_m, b_comb = at.warp_n * kCombsB;
    a_at_ = TmaOperand::codes_at(low * kRunRows + a_comb * kCombRows + row, 2 * step + high);
    b_at_ = TmaOperand::codes_at(high * kRunRows + b_comb * kCombRows + row, 2 * step + low);
    a_scales_at_ = TmaOperand::scales_at(a_comb, at.lane) + step * kSwizzleBytes;
    b_scales_at_ = TmaOperand::scales_at(b_comb, at.lane) + step * kSwizzleBytes;
  }

  __device__ __forceinline__ void load(const uint8_t* a) {
    const uint8_t* b = a + TmaOperand::kBytes;
    a_scales_ = scale_word(a + a_scales_at_);
#pragma unroll
    for (int run = 0; run < kScaleRuns; run += 2) {
      uint32_t (&to)[4] = a_[run / 2];
      load_matrices(to[0], to[1], to[2], to[3], a + a_at_ + down(run, 0));
    }
#pragma unroll
    for (int comb = 0; comb < kCombsB; ++comb) {
      b_scales_[comb] = scale_word(b + b_scales_at_ + comb * kBankBytes);
#pragma unroll
      for (int run = 0; run < kScaleRuns; run += 2) {
        uint32_t (&first)[2] = b_[comb][run], (&second)[2] = b_[comb][run + 1];
        load_matrices(first[0], first[1], second[0], second[1], b + b_at_ + down(run, comb));
      }
    }
  }

  __device__ __forceinline__ void multiply(CombSums& sums) const {
#pragma unroll
    for (int comb = 0; comb < kCombsB; ++comb) {
#pragma unroll
      for (int run = 0; run < kScaleRuns; ++run) {
#pragma unroll
        for (int i = 0; i < kScaleRuns / 2; ++i) {
          mma_nvfp4(sums.at[i][comb][run], a_[i], b_[comb][run], a_scales_, i, b_scales_[comb],
                    run);
        }
      }
    }
  }

 private:
  // The swizzle depends only on row % 8.
  static __device__ __forceinline__ constexpr int down(int runs, int combs) {
    return (runs * kRunRows + combs * kCombRows) * TmaOperand::kRowBytes;
  }

  int a_at_, b_at_, a_scales_at_, b_scales_at_;
  uint32_t a_[kScaleRuns / 2][4], b_[kCombsB][kScaleRuns][2], a_scales_, b_scales_[kCombsB];
};

}  // namespace ARCHFLAGS_NAMESPACE
