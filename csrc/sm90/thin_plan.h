// Chooses the thin kernel's tile and slices of K, by estimated time.
#pragma once

#include "sm90/plan.h"

namespace nvfp4::sm90 {

constexpr int kThinTokens = 16;
constexpr int kStageValues = 128 * 128;  // of w, whatever the tile's height

// Microseconds on an H200 with bf16, fitted to a sweep over 31 weights. Only ratios matter.
// A lower tile spreads N more evenly and needs fewer slices, but reads x more often.
struct ThinCost {
  int tokens, rows;
  float stage;
  float finish;  // adding the warps' sums
};

constexpr ThinCost kThinCosts[] = {{8, 128, 0.22f, 0.5f},
                                   {8, 64, 0.23f, 0.5f},
                                   {8, 32, 0.24f, 0.45f},
                                   {16, 128, 0.265f, 1.0f},
                                   {16, 64, 0.275f, 0.7f}};
constexpr float kThinStartCost = 2.0f, kThinClusterCost = 0.3f;

struct ThinPlan {
  int tile;  // an index into kThinCosts
  SplitK split;
  int64_t tiles;
  int64_t blocks;  // for each slice
};

// For m <= kThinTokens. `splits` forces the number of slices, unless it is 0. They must fit in a
// cluster.
template <int kStep>
ThinPlan make_thin_plan(int64_t m, int64_t n, int64_t k, int splits, const Capacity& capacity) {
  ThinPlan best = {};
  float least = 0;
  for (int wanted = splits ? splits : 1; wanted <= (splits ? splits : kMaxCluster); ++wanted) {
    const SplitK split = split_k<kStep>(k, wanted);
    const int64_t at_once = std::max(capacity.clusters[0][split.count - 1], 1);
    for (int tile = 0; tile < static_cast<int>(std::size(kThinCosts)); ++tile) {
      const ThinCost& cost = kThinCosts[tile];
      if (cost.tokens != round_up(m, 8)) continue;
      const int64_t tiles = ceil_div(n, cost.rows), waves = ceil_div(tiles, at_once);
      const int64_t stages =
          ceil_div(int64_t{split.tile_count(0)} * kStep * cost.rows, kStageValues);
      // A block that stays for another tile has its ring filled meanwhile. A cluster starts anew.
      const bool in_cluster = split.count > 1;
      const float work = stages * cost.stage + cost.finish;
      const float time = in_cluster ? waves * (kThinStartCost + work + kThinClusterCost)
                                    : kThinStartCost + waves * work;
      if (least > 0 && time >= least) continue;
      least = time;
      // Blocks with equal shares keep the memory busy to the end.
      best = {tile, split, tiles, in_cluster ? tiles : ceil_div(tiles, waves)};
    }
  }
  return best;
}

}  // namespace nvfp4::sm90
