// Copies each token to its rows, for a product that cannot gather them itself.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

#include "common/dependent_launch.cuh"
#include "common/experts/route.cuh"
#include "common/experts/values.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kGatherThreads = 256;

struct Gathering {
  const uint4* x;
  uint4* gathered;
  const int32_t* rows;
  int top;
  uint32_t pieces;  // in a row
  int64_t inputs;   // in pieces
};

template <bool kDependent>
__global__ void __launch_bounds__(kGatherThreads) gather_kernel(const Gathering g) {
  const int64_t input = int64_t{blockIdx.x} * kGatherThreads + threadIdx.x;
  follow_previous_kernel<kDependent>();
  if (input >= g.inputs) return;
  const int32_t* __restrict__ rows = g.rows + input / g.pieces * g.top;
  uint4* __restrict__ to = g.gathered + input % g.pieces;
  const uint4 piece = g.x[input];
#pragma unroll 4
  for (int i = 0; i < g.top; ++i) {
    if (rows[i] != kNoRow) to[int64_t{rows[i]} * g.pieces] = piece;
  }
}

template <bool kDependent>
cudaError_t gather(const Experts& p, const Routing& routing, void* gathered) {
  const uint32_t pieces = p.hidden() / kPiece;
  const Gathering g = {static_cast<const uint4*>(p.x),
                       static_cast<uint4*>(gathered),
                       routing.rows,
                       p.top,
                       pieces,
                       p.tokens * pieces};
  const dim3 blocks(ceil_div(g.inputs, kGatherThreads));
  return launch_kernel(gather_kernel<kDependent>, {blocks, kGatherThreads, 0, p.stream, kDependent},
                       g);
}

}  // namespace ARCHFLAGS_NAMESPACE
