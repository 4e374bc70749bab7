// A "run" is a stretch of rows that share one weight. Only the device knows the runs' sizes, so a
// small kernel cuts them into strips of at most one tile's rows, and the product reads that table.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "archflags_nvfp4/matmul.h"
#include "common/arena.h"
#include "common/format.h"

namespace nvfp4 {

constexpr int kTableThreads = NVFP4_MAX_GROUPS;  // one for each run

// What the host knows of the runs.
struct RunShape {
  int rows, groups;
  int longest;  // that a run is expected to be

  // Under random routing, few runs are longer than their mean and two of its square roots.
  int typical() const {
    const double mean = static_cast<double>(rows) / groups;
    return static_cast<int>(std::min<double>(std::ceil(mean + 2 * std::sqrt(mean)), longest));
  }

  // The most strips that any sizes give: a run's first row starts one, as does each `height`-th.
  int most_strips(int height) const {
    const int runs = std::min(groups, rows);
    return runs + (rows - runs) / height;
  }

  double expected_strips(int height) const {
    const double mean = static_cast<double>(rows) / groups;
    return groups * std::max(1 - std::exp(-mean), mean / height + (mean > height / 2) * 0.5);
  }
};

struct Run {
  int first, rows;
};

struct alignas(16) Strip {
  int group, first, rows;
};

struct StripCounts {
  uint32_t strips;
  uint32_t tickets[2];  // zero at first, for products that hand out their tiles as they go
};

// topk_ids, as the caller has them.
struct GroupIds {
  const void* ids;
  int bytes, groups;

  // Negative for an id that is no group.
  __device__ __forceinline__ int operator[](int i) const {
    const int64_t id =
        bytes == 8 ? static_cast<const int64_t*>(ids)[i] : static_cast<const int32_t*>(ids)[i];
    return id >= 0 && id < groups ? static_cast<int>(id) : -1;
  }
};

struct StripTable {
  StripTable(Arena& arena, const RunShape& shape, int height, int granule)
      : counts(arena.take<StripCounts>(1)),
        strips(arena.take<Strip>(shape.most_strips(height))),
        height(height),
        granule(granule) {}

  // By all kTableThreads threads of one block. A run's strips are of one size, in whole granules,
  // so that a little more than a tile becomes two halves, and not a tile and a sliver.
  __device__ __forceinline__ void write(int first, int rows) const;

  __device__ __forceinline__ uint32_t count() const {
    return lone_rows ? lone_rows : counts->strips;
  }

  // A lone row whose id is no group is a strip of no rows.
  __device__ __forceinline__ Strip operator[](int i) const {
    if (lone_rows == 0) return strips[i];
    const int group = lone_ids[i];
    return {group, i, group >= 0};
  }

  StripCounts* counts;
  Strip* strips;
  int height, granule;
  // With one token there is nothing to sort. Nothing is written, and row i is a strip by itself.
  int lone_rows = 0;
  GroupIds lone_ids = {};
};

// The sum of `value` over this thread and those before it, in a block of kTableThreads. It stops at
// `limit`, which is below 2^31, as every value is.
__device__ __forceinline__ uint32_t sum_so_far(uint32_t value, uint32_t limit) {
  __shared__ uint32_t of_warps[kTableThreads / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto within_warp = [&](uint32_t sum) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const uint32_t lower = __shfl_up_sync(~0u, sum, distance);
      if (lane >= distance) sum = min(sum + lower, limit);
    }
    return sum;
  };
  value = within_warp(value);
  __syncthreads();  // an earlier call may still be reading
  if (lane == 31) of_warps[warp] = value;
  __syncthreads();
  const uint32_t before = __shfl_sync(~0u, within_warp(lane < warp ? of_warps[lane] : 0), 31);
  return min(before + value, limit);
}

__device__ __forceinline__ void StripTable::write(int first, int rows) const {
  const int count = ceil_div(rows, height), end = sum_so_far(count, INT32_MAX);
  if (threadIdx.x == kTableThreads - 1) *counts = {static_cast<uint32_t>(end), {}};
  if (count == 0) return;
  const int each = round_up(ceil_div(rows, count), granule);
  for (int i = 0; i < count; ++i) {
    strips[end - count + i] = {static_cast<int>(threadIdx.x), first + i * each,
                               min(each, rows - i * each)};
  }
}

}  // namespace nvfp4
