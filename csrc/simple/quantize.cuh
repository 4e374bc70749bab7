// The format's definition, one block per thread: the check on the tuned quantizers, and what is
// left when they are disabled. The grid is (blocks, splits, directions).
#pragma once

#include <cuda_fp8.h>

#include <algorithm>

#include "quantize/elements.cuh"
#include "quantize/splits.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kSimpleThreads = 128;
constexpr int kMaxGrid = 4096;

// A block of this thread block's split and direction, after the transform.
template <class Problem>
__device__ __forceinline__ void load_block(const Problem& p, uint32_t row, uint32_t block,
                                           float (&v)[kBlock]) {
  const int64_t along = blockIdx.z == kRowwise ? element_bytes(p.dtype) : p.row_bytes;
  const int64_t between = blockIdx.z == kRowwise ? p.row_bytes : element_bytes(p.dtype);
  const char* from =
      p.x + p.start[blockIdx.y].row * p.row_bytes + row * between + block * kBlock * along;
  with_type(p.dtype, [&](auto element) {
    for (int i = 0; i < kBlock; ++i) {
      v[i] = static_cast<float>(*reinterpret_cast<const decltype(element)*>(from + i * along));
    }
  });
  if (p.out[blockIdx.z].rht) apply_rht(v);
}

template <class Problem>
__global__ void __launch_bounds__(kSimpleThreads)
    measure_blocks(const __grid_constant__ Problem p) {
  if (!p.out[blockIdx.z].wanted()) return;
  const Destination to = destination(p, blockIdx.y, blockIdx.z);
  float amax = 0.f;
  for (uint64_t index = blockIdx.x * kSimpleThreads + threadIdx.x;
       index < uint64_t{to.rows} * to.blocks; index += gridDim.x * kSimpleThreads) {
    float v[kBlock];
    load_block(p, index / to.blocks, index % to.blocks, v);
    for (float value : v) amax = isfinite(value) ? fmaxf(amax, fabsf(value)) : amax;
  }
  atomicMax(reinterpret_cast<uint32_t*>(p.out[blockIdx.z].amax + blockIdx.y),
            __float_as_uint(amax));
}

template <class Problem>
__global__ void __launch_bounds__(kSimpleThreads)
    quantize_blocks(const __grid_constant__ Problem p) {
  const QuantizeOutput& out = p.out[blockIdx.z];
  if (!out.wanted()) return;
  const Destination to = destination(p, blockIdx.y, blockIdx.z);
  const TensorScale tensor = tensor_scale(p, blockIdx.y, blockIdx.z);
  if (blockIdx.x == 0 && threadIdx.x == 0) out.global_scale[blockIdx.y] = tensor.global_scale();

  const uint32_t padded_blocks =
      p.layout == NVFP4_LAYOUT_LINEAR ? to.blocks : round_up(to.blocks, kSwizzleBlocks);
  const int64_t count = scales_bytes(p.layout, to.rows, to.blocks * kBlock);
  for (int64_t i = blockIdx.x * kSimpleThreads + threadIdx.x; i < count;
       i += gridDim.x * kSimpleThreads) {
    const uint32_t row = i / padded_blocks, block = i % padded_blocks;
    uint8_t& scale = to.scales[scale_offset(p.layout, row, block, to.blocks)];
    if (row >= to.rows || block >= to.blocks) {
      scale = 0;
      continue;
    }

    // The rows that share the scale, ending with this one, so that its values stay in `v`.
    float v[kBlock], amax = 0.f;
    bool finite = true;
#pragma unroll 1
    for (int other = p.square_blocks ? kBlock - 1 : 0; other >= 0; --other) {
      load_block(p, row ^ other, block, v);
      for (float value : v) {
        amax = fmaxf(amax, fabsf(value));
        finite = finite && isfinite(value);
      }
    }

    const uint64_t index = uint64_t{row} * to.blocks + block;
    const __nv_fp8_e4m3 rounded(fminf(__fmul_rn(amax, tensor.block_factor()), kMaxE4m3));
    const float multiplier = tensor.multiplier(static_cast<float>(rounded));
    scale = finite ? rounded.__x : kNanScale;
    if (!finite) {
      to.codes[index] = {};
    } else if (p.seed == nullptr) {
      to.codes[index] = {encode_nearest(v, multiplier), encode_nearest(v + 8, multiplier)};
    } else {
      to.codes[index] = {encode_stochastic(v, multiplier, 2 * index, *p.seed),
                         encode_stochastic(v + 8, multiplier, 2 * index + 1, *p.seed)};
    }
  }
}

template <class Problem>
cudaError_t launch(const Problem& p, cudaStream_t stream) {
  int64_t rows = 0;
  for (int split = 0; split < p.splits; ++split) rows = std::max<int64_t>(rows, p.rows(split));
  const dim3 grid(std::clamp<int64_t>(rows * p.cols / kBlock / kSimpleThreads, 1, kMaxGrid),
                  p.splits, 2);
  if (p.measure) measure_blocks<<<grid, kSimpleThreads, 0, stream>>>(p);
  quantize_blocks<<<grid, kSimpleThreads, 0, stream>>>(p);
  return cudaGetLastError();
}

}  // namespace ARCHFLAGS_NAMESPACE
