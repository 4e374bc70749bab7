// Chooses the Hopper kernel's tile, slices of K and blocks per multiprocessor, by estimated time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "common/split_k.h"

namespace nvfp4::sm90 {

constexpr int kMaxCluster = 8;  // the most that every Hopper part schedules
constexpr int kMaxResident = 2;

// Microseconds on an H200 with bf16, fitted to a sweep over all the choices. Only ratios matter.
struct TileCost {
  int tokens;
  float
      step[kMaxResident];  // 128 values of K, with one and two blocks resident; 0 if two don't fit
  float reduce;            // adding the slices of a cluster
};

constexpr TileCost kTileCosts[] = {{32, {0.39f, 0.69f}, 1.1f},
                                   {64, {0.47f, 0.87f}, 1.8f},
                                   {128, {0.70f, 0}, 2.3f},
                                   {256, {1.24f, 0}, 6.0f}};

// How many clusters run at once. A cluster lies within one group of multiprocessors, and the groups
// are uneven, so this is often less than the blocks divided by the cluster's size.
struct Capacity {
  int clusters[kMaxResident][kMaxCluster];
};

struct Plan {
  int tile;  // an index into kTileCosts
  int resident;
  SplitK split;
  int64_t blocks;  // for each slice
};

// `splits` forces the number of slices, unless it is 0.
template <int kStep>
Plan make_plan(int64_t m, int64_t panels, int64_t k, int splits, const Capacity& capacity) {
  Plan best = {};
  float least = 0;
  for (int wanted = splits ? splits : 1; wanted <= (splits ? splits : kMaxCluster); ++wanted) {
    const SplitK split = split_k<kStep>(k, wanted);
    const int cluster = split.count <= kMaxCluster ? split.count : 1;
    for (int tile = 0; tile < static_cast<int>(std::size(kTileCosts)); ++tile) {
      const TileCost& cost = kTileCosts[tile];
      const int64_t tiles = ceil_div(m, cost.tokens) * panels;
      for (int resident = 1; resident <= kMaxResident && cost.step[resident - 1] > 0; ++resident) {
        const int64_t at_once = std::max(capacity.clusters[resident - 1][cluster - 1], 1);
        const int64_t waves = ceil_div(tiles * (split.count / cluster), at_once);
        const float time = waves * (split.tile_count(0) * cost.step[resident - 1] +
                                    (cluster > 1) * resident * cost.reduce + 1);
        if (least > 0 && time >= least) continue;
        least = time;
        best = {tile, resident, split, cluster > 1 ? tiles : std::min(tiles, at_once)};
      }
      if (cost.tokens >= m) break;
    }
  }
  return best;
}

}  // namespace nvfp4::sm90
