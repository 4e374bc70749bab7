// out = x @ w.T on Hopper, for 16-bit x and packed NVFP4 w. Tiles are 128 rows of w by 32 to 256
// rows of x ("tokens"), and K goes in steps of 128. Any M and N; any K % 16. Up to 16 tokens go to
// thin_kernel.cuh.
//
// The product is computed transposed. The weights are the MMA's A operand, which may be in
// registers, so they are decoded once and never written back; the tokens are its N, which may be
// small. One thread fills a ring of stages through the copy engine, and each of eight warps decodes
// and multiplies 16 rows of w.
//
// The grid is (blocks that stride over the tiles, slices of K). Up to 8 slices form a cluster and
// add their sums through each other's shared memory; more than that write them to the workspace.
#pragma once

#include "sm90/mainloop.cuh"
#include "sm90/output.cuh"

namespace ARCHFLAGS_NAMESPACE {

template <class T, nvfp4_dtype kType>
__device__ __forceinline__ void consume(const Arguments& args, Ring<T> ring) {
  const bool in_cluster = gridDim.y > 1 && args.partials == nullptr;
  const float scale = args.partials ? 1.0f : args.epilogue.scale();
  for (uint32_t tile = blockIdx.x; tile < args.schedule.tiles(); tile += gridDim.x) {
    const Place place = args.schedule.place(tile);
    const int token = place.strip * T::kTokens;
    const Output output(args, token, place.panel, scale);  // first, so that the bias has arrived
    float sums[T::kSums] = {};
    multiply_with_wgmma<T, kType>(args.steps(), ring, sums);
    // The sums take this power of two, because a large global scale could overflow with it.
#pragma unroll
    for (float& sum : sums) sum *= Decode<kType>::kRestore;
    // Any sooner, and the next kernel's blocks crowd onto the multiprocessors that have room now.
    if (tile + gridDim.x >= args.schedule.tiles()) let_next_kernel_start();
    if (in_cluster) {
      // This overwrites the stages, so the launch gives a block in a cluster one tile only.
      reduce_tile<T>(output, sums, args.m - token, ring.memory);
    } else {
      store_tile<T>(output, sums);
    }
  }
}

template <class T, nvfp4_dtype kType>
__global__ void __launch_bounds__(T::kThreads, T::kBlocksPerSm)
    matmul_kernel(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const Ring<T> ring = {memory, args.stages};
  if (threadIdx.x == kConsumers) {
    prefetch<T>(args);  // the previous kernel may still be writing w, but L2 is never stale
  } else {
    ring.prepare(1);
  }
  __syncthreads();
  wait_for_previous_kernel();

  if (uniform(threadIdx.x / 32) >= kConsumerWarps) {
    if constexpr (T::kMovesRegisters) shrink_registers<40>();
    if (threadIdx.x == kConsumers) produce<T>(args, ring);
  } else {
    if constexpr (T::kMovesRegisters) grow_registers<232>();
    consume<T, kType>(args, ring);
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
