// The thin kernel's tile shapes, arguments and shared memory.
#pragma once

#include "sm90/thin_plan.h"
#include "sm90/tile.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kSlabRows = 16;  // of w, in one MMA
constexpr int kSlabCodeBytes = kSlabRows * kChunkDepth / 2;
constexpr int kSlabScaleBytes = kSlabRows * kChunkBlocks;

// A warp multiplies two slabs by one step of a stage. So four warps, a team, share a stage.
constexpr int kWarpSlabs = 2;
constexpr int kTeamWarps = kStageValues / (kWarpSlabs * kSlabRows * kStepDepth);
constexpr int kTeams = 4;
constexpr int kThinWarps = kTeams * kTeamWarps;
constexpr int kThinStages = 2 * kTeams;

// `kRows` rows of w, which is a panel or a part of one, by `kTokens` rows of x.
template <int kTokens_, int kRows_>
struct ThinTile {
  static constexpr int kTokens = kTokens_, kRows = kRows_;
  static constexpr int kGroups = kTokens / 8, kSlabs = kRows / kSlabRows;
  static constexpr int kPanelTiles = kChunkRows / kRows;
  static constexpr int kChunks = kStageValues / (kRows * kChunkDepth);  // in one stage
  static constexpr int kBands = kSlabs / kWarpSlabs;  // the warps that divide the rows
  static constexpr int kParts = kThinWarps / kBands;  // and those that divide K
  static constexpr int kUnits = kSlabs * kGroups;     // MMAs' worth of sums
  static_assert(kUnits <= kThinWarps, "a warp finishes one unit");
};

struct ThinArguments {
  const uint8_t* w;
  Epilogue epilogue;
  int m, n;
  int chunks;  // in one panel of w
  uint32_t tiles;
  SplitK split;  // in steps of kStepDepth
  CUtensorMap codes, scales, x;

  __device__ int first_chunk() const { return split.first_tile(blockIdx.y) * kStepChunks; }
  __device__ int slice_chunks() const { return split.tile_count(blockIdx.y) * kStepChunks; }
};

template <class T>
struct ThinShared {
  struct alignas(8 * kLineBytes) Stage {
    uint8_t codes[T::kChunks][T::kSlabs][kSlabCodeBytes];  // swizzled
    uint8_t x[T::kChunks][T::kTokens][kLineBytes];         // swizzled; rows past M are not written
    uint8_t scales[T::kChunks][T::kSlabs][kSlabScaleBytes];
  };

  Stage stages[kThinStages];
  float4 parts[T::kParts][T::kUnits][32];
  float4 inbox[T::kUnits + kMaxCluster - 1][32];  // each slice's sums of this block's units
  uint64_t full[kThinStages], empty[kThinStages], delivered;
};

}  // namespace ARCHFLAGS_NAMESPACE
