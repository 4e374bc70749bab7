// The layer's last step: each token's rows, times their weights, added in the order of topk_ids.
//
// Rows of one token come from different blocks of the second product. Adding them there would need
// atomics, whose order varies, or would move the same bytes as this does.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

#include "common/dependent_launch.cuh"
#include "common/epilogue.cuh"
#include "common/experts/route.cuh"
#include "common/experts/values.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kCombineThreads = 128;

// The second product's output.
struct Addends {
  const void* values;  // [slices, pairs, hidden]; fp32 if there are several slices
  nvfp4_dtype dtype;
  int slices;
  const float* factors;  // for each row, if the values are raw
};

struct Combination {
  Addends addends;
  Routing routing;
  const void* weights;
  int weights_dtype;
  uint32_t pieces;  // in a row
  int64_t outputs;  // in pieces
  Epilogue epilogue;

  __device__ __forceinline__ float weight(int pair) const {
    return weights_dtype == NVFP4_FP32
               ? static_cast<const float*>(weights)[pair]
               : widen(static_cast<const uint16_t*>(weights)[pair], weights_dtype);
  }

  // Part `i` of a piece of one slice of a row, whose pieces have `parts` parts.
  __device__ __forceinline__ uint4 load(int slice, int row, int piece, int parts, int i) const {
    const int64_t at = (int64_t{slice} * routing.pairs + row) * pieces + piece;
    return static_cast<const uint4*>(addends.values)[at * parts + i];
  }
};

// The loads of kBatch pairs are in flight together, with every slice of each. Raw addends are the
// quantized layer's: they are bf16, lack their factors, and have always been routed.
template <bool kDependent, bool kRaw, int kSlices, int kBatch>
__global__ void __launch_bounds__(kCombineThreads) combine_kernel(const Combination c) {
  constexpr int kParts = kSlices > 1 ? 2 : 1;
  const int64_t output = int64_t{blockIdx.x} * kCombineThreads + threadIdx.x;
  const int top = c.routing.top, token = output / c.pieces, piece = output % c.pieces;
  follow_previous_kernel<kDependent>();
  if (output >= c.outputs) return;

  float sums[kPiece] = {};
  for (int first = 0; first < top; first += kBatch) {
    int rows[kBatch];
    float weights[kBatch];
    uint4 loaded[kBatch][kSlices][kParts] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int pair = token * top + first + i;
      rows[i] = first + i >= top ? kNoRow : kRaw ? c.routing.rows[pair] : c.routing.row(pair);
      weights[i] = first + i >= top ? 0.0f : c.weight(pair);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (rows[i] == kNoRow) continue;
      if constexpr (kRaw) weights[i] *= c.addends.factors[rows[i]];
#pragma unroll
      for (int j = 0; j < kSlices * kParts; ++j) {
        if (j >= kParts && j / kParts >= c.addends.slices) continue;
        loaded[i][j / kParts][j % kParts] = c.load(j / kParts, rows[i], piece, kParts, j % kParts);
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch * kSlices; ++i) {
      if (rows[i / kSlices] == kNoRow) continue;  // its weight may be anything, even NaN
      float values[kPiece];
      if constexpr (kSlices > 1) {
        memcpy(values, loaded[i / kSlices][i % kSlices], sizeof values);
      } else {
        widen(loaded[i][0][0], kRaw ? NVFP4_BF16 : c.addends.dtype, values);
      }
#pragma unroll
      for (int j = 0; j < kPiece; ++j) sums[j] = fmaf(values[j], weights[i / kSlices], sums[j]);
    }
  }
  const Epilogue& e = c.epilogue;
  static_cast<uint4*>(e.out)[output] = {e.round(sums[0], sums[1]), e.round(sums[2], sums[3]),
                                        e.round(sums[4], sums[5]), e.round(sums[6], sums[7])};
}

// kMostSlices bounds `addends.slices`.
template <bool kDependent, int kMostSlices, bool kRaw = false>
cudaError_t combine(const Experts& p, const Routing& routing, const Addends& addends) {
  const uint32_t pieces = p.hidden() / kPiece;
  const Epilogue epilogue = {nullptr, nullptr, nullptr, p.out, static_cast<nvfp4_dtype>(p.dtype)};
  const Combination c = {addends, routing,           p.topk_weights, p.weights_dtype,
                         pieces,  p.tokens * pieces, epilogue};
  auto kernel = combine_kernel<kDependent, kRaw, 1, 8>;
  if constexpr (kMostSlices > 1) {
    if (addends.slices > 1) kernel = combine_kernel<kDependent, kRaw, kMostSlices, 2>;
  }
  const dim3 blocks(ceil_div(c.outputs, kCombineThreads));
  return launch_kernel(kernel, {blocks, kCombineThreads, 0, p.stream, kDependent}, c);
}

}  // namespace ARCHFLAGS_NAMESPACE
