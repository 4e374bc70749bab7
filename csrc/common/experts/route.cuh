// Sorts the pairs of a token and an expert by expert, which makes each expert's rows a run.
//
// Every block counts all the ids, and then places its own share, so no block waits for another.
// The order within a run varies from call to call. No result depends on it.
#pragma once

#include <archflags/variant.h>

#include <algorithm>
#include <cstdint>

#include "common/dependent_launch.cuh"
#include "common/experts.h"
#include "common/runs/table.cuh"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4;

constexpr int kNoRow = -1;

struct Routing {
  Routing(Arena& arena, const Experts& p, int height, int granule)
      : ids{p.topk_ids, p.id_bytes, p.experts},
        pairs(p.pairs()),
        top(p.top),
        rows(arena.take<int32_t>(pairs)),
        tokens(arena.take<int32_t>(pairs)),
        runs(arena.take<Run>(p.experts)),
        table(arena, run_shape(p), height, granule) {}

  static RunShape run_shape(const Experts& p) {
    return {p.pairs(), p.experts, static_cast<int>(p.tokens)};
  }

  // For one token, in place of route(). Then `rows`, `tokens` and `runs` are not written.
  void skip() {
    table.lone_rows = pairs;
    table.lone_ids = ids;
  }

  __device__ __forceinline__ int row(int pair) const {
    if (table.lone_rows == 0) return rows[pair];
    return ids[pair] < 0 ? kNoRow : pair;
  }

  GroupIds ids;
  int pairs, top;
  int32_t* rows;    // of each pair, or kNoRow
  int32_t* tokens;  // of each row
  Run* runs;
  StripTable table;
};

template <bool kDependent>
__global__ void __launch_bounds__(kTableThreads) route_kernel(const Routing routing) {
  // Each expert's pairs in the shares before this block's, and in the rest.
  __shared__ int counts[2][kTableThreads];
  counts[0][threadIdx.x] = counts[1][threadIdx.x] = 0;
  __syncthreads();
  follow_previous_kernel<kDependent>();

  const int share = ceil_div(routing.pairs, gridDim.x), begin = blockIdx.x * share;
  constexpr int kBatch = 8;                                             // loads in flight
  const int own = threadIdx.x / 32 * (kBatch * 32) + threadIdx.x % 32;  // a warp's are adjacent
  for (int64_t first = own; first < routing.pairs; first += kBatch * kTableThreads) {
    int experts[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t pair = first + i * 32;
      experts[i] = pair < routing.pairs ? routing.ids[pair] : -1;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (experts[i] < 0) continue;
      atomicAdd(&counts[first + i * 32 >= begin][experts[i]], 1);
    }
  }
  __syncthreads();

  const int rows = counts[0][threadIdx.x] + counts[1][threadIdx.x];
  const int first = sum_so_far(rows, routing.pairs) - rows;
  int* next_rows = counts[0];
  next_rows[threadIdx.x] += first;
  if (blockIdx.x == 0) {
    if (threadIdx.x < routing.ids.groups) routing.runs[threadIdx.x] = {first, rows};
    routing.table.write(first, rows);
  }
  __syncthreads();

#pragma unroll 1
  for (int i = threadIdx.x; i < min(share, routing.pairs - begin); i += kTableThreads) {
    const int pair = begin + i, expert = routing.ids[pair];
    const int row = expert >= 0 ? atomicAdd(&next_rows[expert], 1) : kNoRow;
    routing.rows[pair] = row;
    if (row != kNoRow) routing.tokens[row] = pair / routing.top;
  }
}

template <bool kDependent>
cudaError_t route(const Routing& routing, cudaStream_t stream) {
  constexpr int kMostBlocks = 32;
  const int blocks = std::min(ceil_div(routing.pairs, kTableThreads), kMostBlocks);
  return launch_kernel(route_kernel<kDependent>,
                       {dim3(blocks), kTableThreads, 0, stream, kDependent}, routing);
}

}  // namespace ARCHFLAGS_NAMESPACE
