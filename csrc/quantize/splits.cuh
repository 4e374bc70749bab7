// Where each split's part of the outputs lies.
#pragma once

#include "quantize/numerics.cuh"

namespace ARCHFLAGS_NAMESPACE {

// One split's output in one direction, as a matrix of its own.
struct Destination {
  uint2* codes;  // one element per block
  uint8_t* scales;
  uint32_t rows, blocks;
};

template <class Problem>
__device__ __forceinline__ Destination destination(const Problem& p, int split, int direction) {
  const SplitStart& start = p.start[split];
  const bool rowwise = direction == kRowwise;
  const uint64_t blocks_before = uint64_t{start.row} * p.cols / kBlock;
  const uint64_t tiles_before =
      rowwise ? uint64_t{start.tiles_down} * ceil_div(p.cols, kSwizzleBlocks * kBlock)
              : uint64_t{start.tiles_across} * ceil_div(p.cols, kSwizzleRows);
  const QuantizeOutput& out = p.out[direction];
  return {
      reinterpret_cast<uint2*>(out.data) + blocks_before,
      out.scales + (p.layout == NVFP4_LAYOUT_LINEAR ? blocks_before : tiles_before * kSwizzleBytes),
      rowwise ? p.rows(split) : p.cols, (rowwise ? p.cols : p.rows(split)) / kBlock};
}

template <class Problem>
__device__ __forceinline__ TensorScale tensor_scale(const Problem& p, int split, int direction) {
  return TensorScale(p.out[direction].amax[p.measure ? split : 0], p.calibration);
}

}  // namespace ARCHFLAGS_NAMESPACE
