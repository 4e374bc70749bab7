// The sm12x arithmetic for the cp.async pipeline: codes and scales go to the tensor cores as they
// are. The tiles are in plan.h, all within the 99 KiB of shared memory that a 12.x block may have.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

#include "common/shared_memory.cuh"
#include "common/tiled/pipeline.cuh"
#include "sm12x/mma.cuh"
#include "sm12x/plan.h"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4::sm12x;

// One register of scales serves this many runs of 8 rows, one for each member of a quad.
constexpr int kScaleRuns = 4;

__device__ __forceinline__ uint32_t scale_word(const uint8_t* scales) {
  return *reinterpret_cast<const uint32_t*>(scales);
}

template <class Tile_>
struct BlockScaledMath {
  using Tile = Tile_;
  using A = Quantized<Tile, Tile::kM>;
  using B = Quantized<Tile, Tile::kN>;
  static constexpr float kGain = 1.0f;
  static constexpr int kStaticBytes = 0;
  static_assert(Tile::kFragmentsM % 2 == 0, "one ldmatrix loads two fragments of a");
  static_assert(Tile::kFragmentsN % 2 == 0, "one register has the scales of two fragments of b");

  // The product is transposed, so `b`, the weights, is the MMA's first operand.
  struct Warp {
    __device__ __forceinline__ explicit Warp(const Position<Tile>& at) {
      // The four matrices of a load are the MMA's four registers of weights, or its two registers
      // of activations for two fragments.
      const int row = at.lane % 8, low = at.lane / 8 % 2, high = at.lane / 16;
#pragma unroll
      for (int step = 0; step < Tile::kSteps; ++step) {
        const int chunk = 2 * (at.step + step);
        w_at[step] = pinned(B::Codes::offset(at.n + row + low * 8, chunk + high));
        x_at[step] = pinned(A::Codes::offset(at.m + row + high * 8, chunk + low));
      }
      const int x_run = at.member % Tile::kFragmentsM;
      w_scales_at = pinned(B::scales_offset(at.n + at.quad + at.member * 8, at.step));
      x_scales_at = pinned(A::scales_offset(at.m + at.quad + x_run * 8, at.step));
    }

    __device__ __forceinline__ void step(typename Tile::Sums& sums, const uint8_t* a,
                                         const uint8_t* b, int step) const {
      uint32_t w[Tile::kFragmentsN][4], w_scales[Tile::kFragmentsN / 2], x_scales;
#pragma unroll
      for (int i = 0; i < Tile::kFragmentsN; ++i) {
        const int row = i * kFragmentN;
        load_matrices(w[i][0], w[i][1], w[i][2], w[i][3], b + w_at[step] + B::Codes::down(row));
        if (i % 2 == 0) {
          w_scales[i / 2] = scale_word(b + w_scales_at + B::BlockScales::offset(row, step));
        }
      }
#pragma unroll
      for (int pair = 0; pair < Tile::kFragmentsM; pair += 2) {
        const int row = pair * kFragmentM;
        uint32_t x[2][2];
        load_matrices(x[0][0], x[0][1], x[1][0], x[1][1], a + x_at[step] + A::Codes::down(row));
        if (pair % kScaleRuns == 0) {
          x_scales = scale_word(a + x_scales_at + A::BlockScales::offset(row, step));
        }
#pragma unroll
        for (int j = pair; j < pair + 2; ++j) {
#pragma unroll
          for (int i = 0; i < Tile::kFragmentsN; ++i) {
            mma_nvfp4(sums[i][j], w[i], x[j % 2], w_scales[i / 2], i % 2, x_scales, j % kScaleRuns);
          }
        }
      }
    }

    int w_at[Tile::kSteps], x_at[Tile::kSteps], w_scales_at, x_scales_at;
  };
};

template <class Tile>
constexpr bool kDependentLaunch<BlockScaledMath<Tile>> = true;

template <int i>
using TileAt = Tile<kKernels[i].m, kKernels[i].n, kKernels[i].k, kKernels[i].warps_m,
                    kKernels[i].warps_n, kKernels[i].warps_k, kKernels[i].stages>;

// Calls `body` with the arithmetic of a kernel that is not the TMA one.
template <int kIndex = 0, class Body>
cudaError_t with_math(int kernel, const Body& body) {
  using Math = BlockScaledMath<TileAt<kIndex>>;
  static_assert(Pipeline<Math>::resident(kSharedMemory) == kKernels[kIndex].resident);
  if constexpr (kIndex + 1 < kTmaKernel) {
    if (kernel != kIndex) return with_math<kIndex + 1>(kernel, body);
  }
  return body(Math{});
}

}  // namespace ARCHFLAGS_NAMESPACE
