// The one partition of K that every split-K kernel uses.
//
// A slice is a run of whole tiles, and a tile is a run of whole blocks, so no slice can start
// inside a tile or read its neighbour's scales. Only the last tile of the last slice may be short.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/format.h"

namespace nvfp4 {

constexpr int kMaxSplits = 65535;  // a slice is one step along gridDim.y or gridDim.z

struct SplitK {
  int count;   // slices, at least 1; none is empty unless K is 0
  int tiles;   // tiles in a short slice
  int longer;  // this many slices, the first ones, have one tile more

  // Slice s holds the tiles from first_tile(s) up to, and without, first_tile(s + 1).
  NVFP4_HOST_DEVICE constexpr int first_tile(int slice) const {
    return slice * tiles + (slice < longer ? slice : longer);
  }
  NVFP4_HOST_DEVICE constexpr int tile_count(int slice) const { return tiles + (slice < longer); }

  // The fp32 partial sums, [count, m, n]. One slice needs none: it writes the result itself.
  constexpr size_t workspace_bytes(int64_t m, int64_t n) const {
    return count == 1 ? 0 : sizeof(float) * count * m * n;
  }
};

// `wanted` is clamped to the number of tiles.
constexpr SplitK split_tiles(int tiles, int64_t wanted) {
  const int most = tiles < kMaxSplits ? tiles : kMaxSplits;
  const int count = wanted < 1 || most < 1 ? 1 : wanted < most ? static_cast<int>(wanted) : most;
  return {count, tiles / count, tiles % count};
}

template <int kTileK>
constexpr SplitK split_k(int64_t k, int64_t wanted) {
  static_assert(kTileK > 0 && kTileK % kBlock == 0, "a tile must hold whole blocks");
  return split_tiles(static_cast<int>(ceil_div(k, kTileK)), wanted);
}

}  // namespace nvfp4
