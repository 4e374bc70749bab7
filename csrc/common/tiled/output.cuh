// From the warps' sums to global memory.
//
// The sums are transposed, and several warps may hold parts of one. So they pass through shared
// memory, a few rows of the output at a time, and are added there in the order of their warps.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

#include "common/tiled/work.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kWidth = 4;  // adjacent outputs to a thread

template <class Tile>
class Output {
  static constexpr int kPassFragments = Tile::kFragmentsM < 2 ? 1 : 2;
  static constexpr int kWarpRows = kPassFragments * kFragmentM;
  static constexpr int kPassRows = Tile::kWarpsM * kWarpRows;
  static constexpr int kStride = Tile::kN + 4;  // puts a fragment's lanes in 32 different banks
  static constexpr int kRowThreads = Tile::kN / kWidth;
  static_assert(Tile::kFragmentsM % kPassFragments == 0 && Tile::kThreads % kRowThreads == 0);

 public:
  static constexpr int kBytes = sizeof(float) * Tile::kWarpsK * kPassRows * kStride;

  // The first of this thread's columns in its tile.
  static __device__ __forceinline__ int column() { return threadIdx.x % kRowThreads * kWidth; }

  // Calls `write(m, values)` for this thread's columns in each of its rows of the output. `gain` is
  // a power of two that the sums lack.
  template <class Write>
  static __device__ __forceinline__ void for_each_row(const Work& work,
                                                      const typename Tile::Sums& sums, float gain,
                                                      float* buffer, const Write& write) {
    const Position<Tile> at;
    const int own_row = at.warp_k * kPassRows + at.warp_m * kWarpRows + 2 * at.member;
    float* own = buffer + own_row * kStride + at.n + at.quad;
    const int width = work.product.b.rows - (work.origin.n + column());

#pragma unroll
    for (int first = 0; first < Tile::kFragmentsM; first += kPassFragments) {
      __syncthreads();
#pragma unroll
      for (int j = 0; j < kPassFragments; ++j) {
#pragma unroll
        for (int i = 0; i < 4 * Tile::kFragmentsN; ++i) {
          own[(j * kFragmentM + i % 2) * kStride + i / 2 * 8] = sums[i / 4][first + j][i % 4];
        }
      }
      __syncthreads();
#pragma unroll 1
      for (int row = threadIdx.x / kRowThreads; row < kPassRows;
           row += Tile::kThreads / kRowThreads) {
        const int fragment = row / kWarpRows * Tile::kFragmentsM + first;
        const int m = work.origin.m + fragment * kFragmentM + row % kWarpRows;
        if (m >= work.product.a.rows || width <= 0) break;
        float values[kWidth] = {};
#pragma unroll
        for (int warp = 0; warp < Tile::kWarpsK; ++warp) {
          const float* parts = buffer + (warp * kPassRows + row) * kStride + column();
          const float4 part = *reinterpret_cast<const float4*>(parts);
          values[0] += gain * part.x, values[1] += gain * part.y;
          values[2] += gain * part.z, values[3] += gain * part.w;
        }
        write(m, values);
      }
    }
  }
};

// How a plain product ends: in its epilogue, or in its slice's partial sums.
template <class Tile>
class PlainEnding {
 public:
  // An empty operand has no global scale to read.
  __device__ __forceinline__ explicit PlainEnding(const Work& work)
      : scale_(work.tiles > 0 ? work.product.epilogue.scale() : 0.0f) {}

  __device__ __forceinline__ void store(const Work& work, const typename Tile::Sums& sums,
                                        float gain, float* buffer) const {
    const int n = work.origin.n + Output<Tile>::column(), width = work.product.b.rows - n;
    float bias[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      bias[i] = i < width ? work.product.epilogue.bias_at(n + i) : 0.0f;
    }
    Output<Tile>::for_each_row(work, sums, gain, buffer, [&](int m, float (&values)[kWidth]) {
      write(work, int64_t{m} * work.product.b.rows + n, width, values, scale_, bias);
    });
  }

 private:
  static __device__ __forceinline__ void write(const Work& work, int64_t index, int width,
                                               float (&v)[kWidth], float scale,
                                               const float (&bias)[kWidth]) {
    const Epilogue& epilogue = work.product.epilogue;
    const bool aligned = work.product.b.rows % kWidth == 0;
    if (work.partials != nullptr) {
      float* target = work.partials + index;
      if (aligned) *reinterpret_cast<float4*>(target) = {v[0], v[1], v[2], v[3]};
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        if (!aligned && i < width) target[i] = v[i];
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) v[i] = fmaf(v[i], scale, bias[i]);
    const uint32_t pairs[] = {epilogue.round(v[0], v[1]), epilogue.round(v[2], v[3])};
    uint16_t* target = static_cast<uint16_t*>(epilogue.out) + index;
    if (aligned) *reinterpret_cast<uint2*>(target) = {pairs[0], pairs[1]};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (!aligned && i < width) target[i] = pairs[i / 2] >> i % 2 * 16;
    }
  }

  float scale_;
};

}  // namespace ARCHFLAGS_NAMESPACE
