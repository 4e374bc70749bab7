// The kernel of kernel.cuh for runs of rows, each with its own packed weight. The ring, the main
// loops and the order of tiles are the same.
//
// A tile is 128 rows of w by a strip of up to 16, 64 or 256 tokens. The MMA is as wide as the
// strip, in steps of 8 or 16, so uneven runs waste little arithmetic. Blocks stay until no tile is
// left.
#pragma once

#include "sm90/mainloop.cuh"
#include "sm90/runs_feed.cuh"
#include "sm90/runs_output.cuh"

namespace ARCHFLAGS_NAMESPACE {

// The narrowest main loop from kLeast to kMost tokens that has `rows`. Within one T, a row's sums
// have the same bits at every width.
template <class T, nvfp4_dtype kType, int kLeast, int kMost>
__device__ __forceinline__ void multiply_strip(int rows, int steps, Ring<T>& ring,
                                               const RunOutput& output) {
  if constexpr (kLeast < kMost) {
    constexpr int kMiddle = (kLeast + kMost) / 2 / T::kGranule * T::kGranule;
    if (rows <= kMiddle)
      return multiply_strip<T, kType, kLeast, kMiddle>(rows, steps, ring, output);
    multiply_strip<T, kType, kMiddle + T::kGranule, kMost>(rows, steps, ring, output);
  } else {
    float sums[kMost / 2] = {};
    if constexpr (T::kUsesWgmma) {
      multiply_and_drain<T, kType>(steps, ring, sums);
    } else {
      multiply_with_mma<T, kType>(steps, ring, sums);
    }
    output.store(sums, Decode<kType>::kRestore);
    __syncwarp();
  }
}

template <class T, nvfp4_dtype kType>
__device__ __forceinline__ void work(const RunArguments& args, Ring<T> ring) {
  wait_for_previous_kernel();
  const auto receive = [&] {
    barrier_wait(ring.full(), ring.parity);
    int4 words = reinterpret_cast<const int4&>(job_of(ring));
    words = {uniform(words.x), uniform(words.y), uniform(words.z), uniform(words.w)};
    Job job;
    memcpy(&job, &words, sizeof job);
    return job;
  };
  for (Job job = receive(); job.rows > 0; job = receive()) {
    const int steps = args.split.tile_count(job.slice);
    __builtin_assume(steps > 0);
    const RunOutput output(args.product, job);
    multiply_strip<T, kType, T::kNarrowest, T::kTokens>(job.rows, steps, ring, output);
  }
}

template <class T, nvfp4_dtype kType>
__global__ void __launch_bounds__(T::kThreads, T::kBlocksPerSm)
    runs_kernel(const __grid_constant__ RunArguments args) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const bool gathers = T::kGathers && args.product.sources != nullptr;
  const Ring<T> ring = {memory, args.stages};
  const int warp = uniform(threadIdx.x / 32);
  if (!gathers && warp == kConsumerWarps && is_elected()) {
    for (int i = 0; i < T::kBoxes; ++i) prefetch_map(args.maps[i]);
  }
  ring.prepare(gathers ? 1 + GatheredRows<T>::kThreads : 1);
  __syncthreads();

  if (warp >= kConsumerWarps) {
    if constexpr (T::kMovesRegisters) shrink_registers<40>();
    if constexpr (T::kGathers) {
      if (gathers) return feed<T, GatheredRows<T>>(args, ring);
    }
    if (warp == kConsumerWarps && is_elected()) feed<T, BoxedRows<T>>(args, ring);
  } else {
    if constexpr (T::kMovesRegisters) grow_registers<232>();
    work<T, kType>(args, ring);
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
