// Tile shapes, kernel arguments and the ring of stages that the parts of the Hopper kernel share.
#pragma once

#include <archflags/variant.h>

#include "common/epilogue.cuh"
#include "common/shared_memory.cuh"
#include "common/split_k.h"
#include "sm90/packed.cuh"
#include "sm90/plan.h"
#include "sm90/ptx.cuh"
#include "sm90/schedule.cuh"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4;
using namespace nvfp4::sm90;

constexpr int kConsumers = 256;
constexpr int kConsumerWarps = kConsumers / 32;
constexpr int kMaxStages = 16;
constexpr int kBarrierBytes = kMaxStages * 16;
constexpr int kLineBytes = 128;  // the swizzle reorders the 16-byte pieces of a line

// Its argument. Without the shuffle, ptxas works it out again at each use, also in the main loop.
__device__ __forceinline__ uint32_t computed_once(uint32_t value) {
  return __shfl_xor_sync(~0u, value, 0);
}

__device__ __forceinline__ uint32_t swizzled(uint32_t offset) {
  return computed_once(offset ^ offset / kLineBytes % 8 * 16);
}

// 128 rows of w (a "panel") by `kTokens` rows of x.
template <int kTokens_>
struct Tile {
  static constexpr int kTokens = kTokens_;
  static constexpr int kGroups = kTokens / 8;  // a thread has four sums for each
  static constexpr int kSums = 4 * kGroups;

  // Below 32 tokens a wgmma costs as much as a larger one, and mma.sync is faster.
  static constexpr bool kUsesWgmma = kTokens >= 32;
  static constexpr int kBlocksPerSm = kTokens <= 64 ? 2 : 1;

  // With 128 sums a consumer needs the producer's registers, and only a warpgroup can give them.
  static constexpr bool kMovesRegisters = kSums >= 128;
  static constexpr int kThreads = kConsumers + (kMovesRegisters ? 128 : 32);

  static constexpr int kChunks = kTokens <= 64 ? kStepChunks : 1;  // in one stage
  static constexpr int kXChunkBytes = kTokens * kChunkDepth * 2;
  static constexpr int kXBytes = kChunks * kXChunkBytes;
  static constexpr int kWBytes = kChunks * kChunkBytes;
  static constexpr int kStageBytes = kXBytes + kWBytes;
  static_assert(kXChunkBytes % 1024 == 0, "the 128-byte swizzle repeats every 1024 bytes");
};

struct Arguments {
  CUtensorMap x;
  const uint8_t* w;
  Epilogue epilogue;
  float* partials;  // null unless the slices are too many for a cluster
  int m, n;
  int chunks;  // in one panel of w
  Schedule schedule;
  SplitK split;  // in steps of kStepDepth
  int stages;

  __device__ int first_chunk() const { return split.first_tile(blockIdx.y) * kStepChunks; }
  __device__ int steps() const { return split.tile_count(blockIdx.y); }
};

// Shared memory: every stage's x, every stage's w, then a "full" and an "empty" barrier a stage.
template <class T>
struct Ring {
  uint8_t* memory;
  int stages;
  int stage = 0;
  uint32_t parity = 0;

  __device__ uint8_t* x(int chunk) const {
    return memory + stage * T::kXBytes + chunk * T::kXChunkBytes;
  }
  __device__ uint8_t* w(int chunk) const {
    return memory + stages * T::kXBytes + stage * T::kWBytes + chunk * kChunkBytes;
  }
  __device__ uint32_t full() const {
    return shared_address(memory) + stages * T::kStageBytes + stage * 16;
  }
  __device__ uint32_t empty() const { return full() + 8; }
  // By all threads, before a barrier. A stage is full after `fillers` arrivals.
  __device__ __forceinline__ void prepare(int fillers) const {
    if (threadIdx.x >= stages) return;
    const Ring slot = {memory, stages, static_cast<int>(threadIdx.x)};
    barrier_init(slot.full(), fillers);
    barrier_init(slot.empty(), kConsumers);
    publish_barriers();
  }
  __device__ void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

}  // namespace ARCHFLAGS_NAMESPACE
