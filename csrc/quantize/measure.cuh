// The amax pass: one tile per thread block, one atomic per tile and direction.
#pragma once

#include "quantize/tile.cuh"

namespace ARCHFLAGS_NAMESPACE {

// Raises `plain` to the amax of this thread's blocks, and returns theirs after the transform.
template <bool kUsual, Direction kDirection, bool kRht>
__device__ __forceinline__ uint32_t scan(const TilePlace& place, Tile& tile, uint32_t& plain) {
  uint32_t amax = 0;
  TileView<kUsual, kDirection>(place).for_each_block(tile, [&](float (&v)[kBlock], int, int) {
    plain = max(plain, finite_amax_bits(v));
    if constexpr (kRht) {
      flip_signs(v);
      butterflies(v);
      amax = max(amax, finite_amax_bits(v));
    }
  });
  // The transform's last step keeps order, so only the largest value needs it.
  return __float_as_uint(finish_rht(__uint_as_float(amax)));
}

template <bool kUsual, class Problem>
__global__ void __launch_bounds__(kTileThreads) measure_tiles(const __grid_constant__ Problem p) {
  __shared__ Tile tile;
  __shared__ uint32_t tile_amax[2];

  // Backwards, so that the next pass starts on the rows that L2 still holds.
  const TilePlace place = locate<kUsual>(p, gridDim.x - 1 - blockIdx.x);
  tile.start_loading(p, place);
  if (threadIdx.x < 2) tile_amax[threadIdx.x] = 0;
  tile.wait();

  const bool rht[2] = {p.out[kRowwise].rht, p.out[kColumnwise].rht};
  uint32_t plain = 0, transformed[2] = {};
  if (rht[kRowwise]) transformed[kRowwise] = scan<kUsual, kRowwise, true>(place, tile, plain);
  if (rht[kColumnwise]) {
    transformed[kColumnwise] = scan<kUsual, kColumnwise, true>(place, tile, plain);
  }
  if (!rht[kRowwise] && !rht[kColumnwise]) scan<kUsual, kRowwise, false>(place, tile, plain);
#pragma unroll
  for (int direction = 0; direction < 2; ++direction) {
    // The compiler turns this into a warp reduction and one atomic.
    atomicMax(&tile_amax[direction], rht[direction] ? transformed[direction] : plain);
  }
  __syncthreads();
  if (threadIdx.x < 2 && p.out[threadIdx.x].wanted()) {
    atomicMax(reinterpret_cast<uint32_t*>(p.out[threadIdx.x].amax + place.split),
              tile_amax[threadIdx.x]);
  }
}

template <class Problem>
void launch_measure(const Problem& p, cudaStream_t stream) {
  if (!p.measure || tile_count(p) == 0) return;
  const auto kernel = is_usual(p) ? measure_tiles<true, Problem> : measure_tiles<false, Problem>;
  kernel<<<tile_count(p), kTileThreads, 0, stream>>>(p);
}

}  // namespace ARCHFLAGS_NAMESPACE
