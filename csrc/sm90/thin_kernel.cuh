// out = x @ w.T on Hopper for up to 16 rows of x, as in decoding. Tiles are 32 to 128 rows of w by
// 8 or 16 tokens. Any N; any K % 16.
//
// It reads the packed weight of kernel.cuh, and also computes the product transposed. But with so
// few tokens the limit is the instructions that decode w, which barely keep up with memory. So it
// uses mma.sync, which is cheaper than a narrow wgmma, and 16 warps, to keep the schedulers busy.
// One thread fills a ring of stages through the copy engine, and the warps divide the rows and K.
//
// The grid is (blocks that stride over the tiles, slices of K). Up to 8 slices form a cluster, and
// a cluster takes one tile.
#pragma once

#include "sm90/thin_mainloop.cuh"
#include "sm90/thin_output.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kThinThreads = 32 * (kThinWarps + 1);

template <class T, nvfp4_dtype kType>
__device__ __forceinline__ void consume(const ThinArguments& args, ThinShared<T>& shared,
                                        uint32_t warp) {
  ThinProduct<T, kType> product(args, warp);
  if (gridDim.y > 1) {
    if (threadIdx.x == 0) barrier_expect(shared_address(&shared.delivered), inbox_bytes<T>(args));
    wait_in_cluster();  // for the other blocks' barriers
  }
  wait_for_previous_kernel();
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < args.tiles; tile += gridDim.x) {
    ThinOutput<T, kType> output(args, tile, warp);
    typename ThinProduct<T, kType>::Sums sums = {};
    product.multiply_tile(shared, sums);
    if (tile + gridDim.x >= args.tiles) let_next_kernel_start();
    if (tile != blockIdx.x) sync_threads<32 * kThinWarps>();  // to free `parts`
    output.finish(shared, sums);
    __syncwarp();
  }
}

template <class T, nvfp4_dtype kType>
__global__ void __launch_bounds__(kThinThreads, 1)
    thin_kernel(const __grid_constant__ ThinArguments args) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const uint32_t start = uniform(shared_address(memory));  // or the main loop asks for it anew
  auto& shared = *static_cast<ThinShared<T>*>(__cvta_shared_to_generic(start));
  const uint32_t warp = uniform(threadIdx.x / 32);
  // Lanes of one warp would take turns at this, so each job has a warp.
  if (is_elected()) {
    if (warp < kThinStages) {
      barrier_init(shared_address(&shared.full[warp]), 1);
      barrier_init(shared_address(&shared.empty[warp]), 32 * kTeamWarps);
      publish_barriers();
    } else if (warp == kThinStages) {
      barrier_init(shared_address(&shared.delivered), 1);
      publish_barriers();
    } else if (warp == kThinWarps) {
      prefetch_map(args.codes);
      prefetch_map(args.scales);
      prefetch_map(args.x);
      prefetch_weight<T>(args);  // the previous kernel may still write w, but L2 is never stale
    }
  }
  __syncthreads();
  if (gridDim.y > 1) arrive_in_cluster();

  if (warp < kThinWarps) {
    consume<T, kType>(args, shared, warp);
  } else {
    wait_for_previous_kernel();
    if (is_elected()) produce<T>(args, shared);
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
