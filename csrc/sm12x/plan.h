// Chooses the sm12x kernel and the slices of K by counting waves of blocks, for any number of
// multiprocessors. The rates below are estimates from data sheets: no 12.x GPU has timed them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "common/format.h"
#include "common/split_k.h"

namespace nvfp4::sm12x {

struct KernelShape {
  int m, n, k;
  int warps_m, warps_n, warps_k;
  int stages;
  int resident;  // blocks that fit on a multiprocessor

  constexpr int64_t count(int64_t rows, int64_t columns) const {
    return ceil_div(rows, m) * ceil_div(columns, n);
  }
};

// From the lowest tile to the highest. All but the last are the cp.async pipeline of common/tiled.
constexpr KernelShape kKernels[] = {{16, 32, 256, 1, 1, 4, 4, 3},
                                    {64, 128, 128, 2, 4, 1, 3, 2},
                                    {128, 128, 128, 2, 4, 1, 5, 1},
                                    {128, 256, 128, 2, 4, 1, 3, 1},
                                    {128, 128, 128, 4, 2, 1, 5, 1}};
constexpr int kTmaKernel = std::size(kKernels) - 1;
constexpr int kSharedMemory = 99 * 1024;

// For one multiprocessor in one clock, while all are busy.
constexpr double kProductsPerClock = 2048;
constexpr double kCacheBytesPerClock = 20;
constexpr double kMemoryBytesPerClock = 4;
constexpr double kCopyAsyncShare = 0.85;  // of those products, if the same warps must also copy
constexpr double kLatencyClocks = 1500;   // of a load from memory
constexpr double kSecondKernelClocks = 3000;
constexpr double kValueBytes = 0.5 + 1.0 / kBlock;

// For many products: the most rows of any `a`, the rows of all `b` together, and the mean K.
struct Extents {
  int64_t m, n, k;
};

struct Plan {
  int kernel;  // an index into kKernels
  SplitK split;
};

// Blocks on one multiprocessor share its tensor cores and its path to L2, so the busiest one sets
// the time, unless the loads in flight are too few or the weights cannot leave memory as fast.
inline double estimate_clocks(const Plan& plan, const Extents& size, int64_t tiles,
                              int multiprocessors) {
  const KernelShape& tile = kKernels[plan.kernel];
  const bool tma = plan.kernel == kTmaKernel, sliced = plan.split.count > 1;
  const int64_t blocks = ceil_div(tiles * plan.split.count, multiprocessors);
  const double waves = ceil_div(blocks, tile.resident), stages = plan.split.tile_count(0);
  const double m = std::min<int64_t>(size.m, tile.m), n = std::min<int64_t>(size.n, tile.n);

  const double multiply =
      tile.m * tile.n * tile.k / (kProductsPerClock * (tma ? 1 : kCopyAsyncShare));
  const double load = (m + n) * tile.k * kValueBytes / kCacheBytesPerClock;
  const double store = m * n * (sliced ? sizeof(float) : sizeof(uint16_t)) / kCacheBytesPerClock;
  const double busy = blocks * (stages * std::max(multiply, load) + store);
  const double waiting = waves * stages * kLatencyClocks / (tile.stages - 1);
  const double weights = kValueBytes * size.n * size.k / (kMemoryBytesPerClock * multiprocessors);

  // The TMA kernel loads its next tile while it stores the last, so it starts cold only once.
  const double starting = (tma ? 1 : waves) * kLatencyClocks;
  const double adding = sliced ? kSecondKernelClocks + blocks * store : 0;
  return starting + std::max({busy, waiting, weights}) + adding;
}

// `count(kernel)` is how many of a KernelShape's tiles cover the outputs. `splits` forces the
// number of slices, unless it is 0. No tile is tried that is higher than the first to cover M, and
// the TMA kernel, where allowed, stands for all tiles of its height.
template <class Count>
Plan make_plan(const Extents& size, const Count& count, bool allow_tma, int splits,
               int multiprocessors) {
  Plan best = {};
  double least = 0;
  for (int kernel = 0; kernel < kTmaKernel + allow_tma; ++kernel) {
    const KernelShape& tile = kKernels[kernel];
    if (kernel > 0 && kKernels[kernel - 1].m >= size.m && kKernels[kernel - 1].m < tile.m) break;
    if (allow_tma && kernel < kTmaKernel && tile.m == kKernels[kTmaKernel].m) continue;
    const int64_t tiles = count(tile), stages = ceil_div(size.k, tile.k);
    // Slices fill two waves at most, which bounds the workspace.
    const int64_t most =
        splits ? splits
               : std::clamp<int64_t>(2 * multiprocessors * tile.resident / tiles, 1, stages);
    for (int64_t wanted = splits ? splits : 1; wanted <= most; wanted += 1 + wanted / 8) {
      const Plan plan = {kernel, split_tiles(stages, wanted)};
      const double clocks = estimate_clocks(plan, size, tiles, multiprocessors);
      if (least == 0 || clocks < least) least = clocks, best = plan;
    }
  }
  return best;
}

}  // namespace nvfp4::sm12x
