// One thread block's matmul: a ring of stages in shared memory, filled ahead of the tensor cores.
//
// A variant supplies the arithmetic as a class `Math` with
//   Tile            a tiled::Tile
//   A, B            the operands' parts of a stage, from operands.cuh
//   kGain           the power of two by which its sums are too small
//   kStaticBytes    the shared memory that it declares itself
//   Warp            made by every thread from its Position, before the first barrier; its
//                   step(sums, a, b, i) adds the warp's i-th 64 values of K from a stage
#pragma once

#include <archflags/variant.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <climits>
#include <cstdint>

#include "common/dependent_launch.cuh"
#include "common/device.h"
#include "common/shared_memory.cuh"
#include "common/tiled/operands.cuh"
#include "common/tiled/output.cuh"
#include "common/tiled/work.cuh"

namespace ARCHFLAGS_NAMESPACE {

// A variant whose every target has dependent launch may set this for its arithmetic.
template <class Math>
constexpr bool kDependentLaunch = false;

template <class Math>
struct Pipeline {
  using Tile = typename Math::Tile;
  static constexpr int kStageBytes = Math::A::kBytes + Math::B::kBytes;
  static constexpr int kRingBytes = Tile::kStages * kStageBytes;
  static constexpr int kSharedBytes = std::max(kRingBytes, Output<Tile>::kBytes);
  static_assert(kSharedBytes + Math::kStaticBytes <= ARCHFLAGS_MAX_SHARED_MEMORY,
                "this tile needs more shared memory than a GPU that it is built for has");

  // The Ending is made from `work` and `extra` while the first tiles load, and stores the sums.
  template <class Ending = PlainEnding<Tile>, class... Extra>
  static __device__ __forceinline__ void run(const Work& work, const Extra&... extra) {
    extern __shared__ __align__(kBankBytes) uint8_t ring[];
    const Product& product = work.product;
    const int first_k = work.first_tile * Tile::kK;
    typename Math::A a(product.a, work.origin.m, product.k, first_k);
    typename Math::B b(product.b, work.origin.n, product.k, first_k);

    const int k_left = product.k - first_k;
    const bool aligned =
        Math::A::aligned(product.a, product.k) && Math::B::aligned(product.b, product.k);
    const int plain_tiles = pinned(aligned ? min(work.tiles, k_left / Tile::kK) : 0);
    const uint32_t ring_address = pinned(shared_address(ring));

    // Each tile commits a group, an empty one past the end, so one wait count is always right.
    const auto fetch = [&](int tile, int stage) {
      const uint32_t to_a = ring_address + stage, to_b = to_a + Math::A::kBytes;
      if (tile < plain_tiles) {
        b.copy(to_b);
        a.copy(to_a);
      } else if (tile < work.tiles) {
        b.copy_edge(to_b, k_left - tile * Tile::kK);
        a.copy_edge(to_a, k_left - tile * Tile::kK);
      }
      commit_copies();
    };
    if constexpr (kDependentLaunch<Math>) wait_for_previous_kernel();
#pragma unroll 1
    for (int tile = 0; tile < Tile::kStages - 1; ++tile) fetch(tile, tile * kStageBytes);

    typename Math::Warp warp(Position<Tile>{});
    const Ending ending(work, extra...);
    typename Tile::Sums sums = {};
    int full = 0, spent = kRingBytes - kStageBytes;
#pragma unroll 1
    for (int tile = 0; tile < work.tiles; ++tile) {
      wait_for_copies<Tile::kStages - 2>();
      __syncthreads();  // all copies of this tile are in, and all reads of the last are done
      fetch(tile + Tile::kStages - 1, spent);
#pragma unroll
      for (int step = 0; step < Tile::kSteps; ++step) {
        warp.step(sums, ring + full, ring + full + Math::A::kBytes, step);
      }
      spent = full;
      full = full + kStageBytes == kRingBytes ? 0 : full + kStageBytes;
    }
    if constexpr (kDependentLaunch<Math>) let_next_kernel_start();
    ending.store(work, sums, Math::kGain, reinterpret_cast<float*>(ring));
  }

  // How many blocks a multiprocessor runs at once, at least.
  static constexpr int resident(int shared_memory) {
    return std::clamp(shared_memory / (kSharedBytes + Math::kStaticBytes), 1,
                      Tile::kResidentBlocks);
  }

  static int64_t wave(const Device& device) {
    return int64_t{device.multiprocessors} * resident(device.shared_memory);
  }

  template <class Arguments>
  static cudaError_t launch(void (*kernel)(Arguments), int64_t blocks, int slices,
                            cudaStream_t stream, const Arguments& arguments) {
    if (blocks > INT_MAX) return cudaErrorInvalidConfiguration;
    const Grid grid = {dim3(blocks, slices), Tile::kThreads, kSharedBytes, stream,
                       kDependentLaunch<Math>};
    return launch_kernel(kernel, grid, arguments);
  }
};

// A variant's arithmetic for each of its tiles, from the fewest rows of `a` to the most.
template <class First, class... Rest>
struct Choices {
  // Calls `body` with the lowest tile that covers `m` rows, or with the last if that pays.
  // `count(tile)` is the number of such tiles in the whole problem.
  template <class Count, class Body>
  static auto choose(int64_t m, const Device& device, const Count& count, const Body& body) {
    if constexpr (sizeof...(Rest) > 0) {
      if (m > First::Tile::kM && (sizeof...(Rest) > 1 || (pays<Rest>(device, count) && ...))) {
        return Choices<Rest...>::choose(m, device, count, body);
      }
    }
    return body(First{});
  }

 private:
  // The largest tile must keep the GPU busy, and add at most an eighth to the work by padding.
  template <class Last, class Count>
  static bool pays(const Device& device, const Count& count) {
    const auto outputs = [&](auto tile) { return count(tile) * tile.kM * tile.kN; };
    return 4 * count(typename Last::Tile{}) >= 3 * Pipeline<Last>::wave(device) &&
           8 * outputs(typename Last::Tile{}) <= 9 * outputs(typename First::Tile{});
  }
};

// For a variant that takes every problem, and for one that needs no scratch memory.
template <class Problem>
const char* rejects_nothing(const Problem&) {
  return nullptr;
}

template <class Problem>
size_t no_workspace(const Problem&) {
  return 0;
}

}  // namespace ARCHFLAGS_NAMESPACE
