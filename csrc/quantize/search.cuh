// The search for better block scales: a pass over a finished rowwise output, one block per thread.
//
// It tries the e4m3 codes around the usual scale, and rewrites a block if one has less squared
// error. It runs once for a weight, so it is plain, and the same in every variant.
#pragma once

#include "quantize/blocks.cuh"
#include "quantize/elements.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kSearchBelow = 3, kSearchAbove = 7;
// The usual scale stays unless another is better by more than the sums' rounding.
constexpr float kSearchMargin = 1.f - 0x1p-12f;

// The nearest e2m1 of a magnitude. Adding 2^22 times its power of two leaves one fractional bit.
__device__ __forceinline__ float nearest_e2m1(float size) {
  size = fminf(size, kMaxE2m1);
  const float shift = __uint_as_float(__float_as_uint(fmaxf(size, 1.f)) & kInfinityBits) * 0x1p22f;
  return __fsub_rn(__fadd_rn(size, shift), shift);
}

// In units of the global scale, and summed by halves.
__device__ __forceinline__ float squared_error(const float (&v)[kBlock], const TensorScale& tensor,
                                               float scale) {
  const float multiplier = tensor.multiplier(scale);
  float squares[kBlock];
#pragma unroll
  for (int i = 0; i < kBlock; ++i) {
    const float kept = __fmul_rn(nearest_e2m1(__fmul_rn(fabsf(v[i]), multiplier)), scale);
    const float error = __fsub_rn(tensor.encoded(fabsf(v[i])), kept);
    squares[i] = __fmul_rn(error, error);
  }
#pragma unroll
  for (int half = kBlock / 2; half > 0; half /= 2) {
#pragma unroll
    for (int i = 0; i < kBlock / 2; ++i) {
      if (i < half) squares[i] = __fadd_rn(squares[i], squares[i + half]);
    }
  }
  return squares[0];
}

template <class Problem>
__global__ void __launch_bounds__(kThreads) search_scales(const __grid_constant__ Problem p) {
  const Destination to = destination(p, 0, kRowwise);
  const uint64_t index = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index >= uint64_t{to.rows} * to.blocks) return;
  const uint32_t row = index / to.blocks, block = index % to.blocks;
  uint8_t& stored = to.scales[scale_offset(p.layout, row, block, to.blocks)];
  const int usual = stored;
  if (usual == kNanScale) return;

  float v[kBlock];
  with_type(p.dtype, [&](auto element) {
    const auto* from = reinterpret_cast<const decltype(element)*>(p.x + row * p.row_bytes);
#pragma unroll
    for (int i = 0; i < kBlock; ++i) v[i] = static_cast<float>(from[block * kBlock + i]);
  });
  if (p.out[kRowwise].rht) apply_rht(v);

  const TensorScale tensor = tensor_scale(p, 0, kRowwise);
  float least = __fmul_rn(squared_error(v, tensor, decode_e4m3(usual)), kSearchMargin);
  int best = usual;
#pragma unroll 1
  for (int code = max(usual - kSearchBelow, 1); code <= min(usual + kSearchAbove, kNanScale - 1);
       ++code) {
    const float error = squared_error(v, tensor, decode_e4m3(code));
    if (error < least) least = error, best = code;
  }
  if (best == usual) return;
  const float multiplier = tensor.multiplier(decode_e4m3(best));
  to.codes[index] = {encode_nearest(v, multiplier), encode_nearest(v + 8, multiplier)};
  stored = best;
}

// Runs `launch`, and then the search if the problem asks for it.
template <auto launch>
cudaError_t with_search(const Quantize& p, cudaStream_t stream) {
  const cudaError_t error = launch(p, stream);
  const int64_t blocks = int64_t{p.rows(0)} * (p.cols / kBlock);
  if (error != cudaSuccess || !p.search || blocks == 0) return error;
  search_scales<<<ceil_div(blocks, kThreads), kThreads, 0, stream>>>(p);
  return cudaGetLastError();
}

}  // namespace ARCHFLAGS_NAMESPACE
