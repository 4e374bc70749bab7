// The split-K partition, for test_split_k.py.
#include "common/split_k.h"

// Writes where each slice starts and ends along K, and returns how many there are.
template <int kTileK>
int slices(int64_t k, int64_t wanted, int64_t* starts, int64_t* ends) {
  const nvfp4::SplitK split = nvfp4::split_k<kTileK>(k, wanted);
  for (int slice = 0; slice < split.count; ++slice) {
    starts[slice] = int64_t{split.first_tile(slice)} * kTileK;
    ends[slice] = starts[slice] + int64_t{split.tile_count(slice)} * kTileK;
  }
  return split.count;
}

template <int... kTiles>
int slices_for(int tile, int64_t k, int64_t wanted, int64_t* starts, int64_t* ends) {
  return ((tile == kTiles ? slices<kTiles>(k, wanted, starts, ends) : 0) + ...);
}

extern "C" int partition(int tile, int64_t k, int64_t wanted, int64_t* starts, int64_t* ends) {
  return slices_for<TILES>(tile, k, wanted, starts, ends);
}
