// The plain rowwise quantizer: 1 x 16 blocks, no transform, nearest rounding, aligned rows.
//
// Values go from global memory straight to registers. A thread loads one block from each of four
// rows before it uses any. Eight lanes make a unit of 8 rows x 4 blocks, whose swizzled scales are
// one 32-byte sector, and consecutive units run along the rows.
#pragma once

#include "quantize/blocks.cuh"
#include "quantize/elements.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kUnitLanes = 2 * kSwizzleBlocks;
constexpr int kUnitsDown = kRowStep / 2;  // in 128 rows

template <class Codec, class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 2 ? 4 : 1)
    quantize_rows(const __grid_constant__ Quantize p, uint32_t units_across) {
  constexpr int kVectors = kBlock / kPerVector<T>;
  __shared__ Codec codec;
  __shared__ ScaleTable table;

  const uint32_t unit = blockIdx.x * (kThreads / kUnitLanes) + threadIdx.x / kUnitLanes;
  const uint32_t down = unit / units_across, lane = threadIdx.x % kUnitLanes;
  const uint32_t row =
      down / kUnitsDown * kSwizzleRows + down % kUnitsDown * 2 + lane / kSwizzleBlocks;
  const uint32_t block = unit % units_across * kSwizzleBlocks + lane % kSwizzleBlocks;
  const QuantizeOutput& out = p.out[kRowwise];
  const Destination to = {reinterpret_cast<uint2*>(out.data), out.scales, p.start[1].row,
                          p.cols / kBlock};
  const uint32_t rows = block < to.blocks ? to.rows : 0;

  const float amax = *out.amax;
  const uint4* from = reinterpret_cast<const uint4*>(p.x + row * p.row_bytes) + block * kVectors;
  uint4 vectors[kSteps][kVectors];
#pragma unroll
  for (int i = 0; i < kSteps; ++i, from += p.row_bytes * (kRowStep / sizeof(uint4))) {
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      vectors[i][j] = row + i * kRowStep < rows ? __ldg(from + j) : uint4{};
    }
  }
  if (threadIdx.x < ScaleTable::kEntries) {
    const TensorScale scale(amax, p.calibration);
    table.prepare(scale, threadIdx.x);
    if (blockIdx.x == 0 && threadIdx.x == 0) *out.global_scale = scale.global_scale();
  }
  codec.prepare();
  __syncthreads();

  uint2* out_codes = to.codes + uint64_t{row} * to.blocks + block;
  uint32_t scales = 0;
#pragma unroll
  for (int i = 0; i < kSteps; ++i, out_codes += uint64_t{to.blocks} * kRowStep) {
    float v[kBlock];
#pragma unroll
    for (int j = 0; j < kVectors; ++j) unpack<T>(vectors[i][j], v + j * kPerVector<T>);
    const uint32_t scale = table.scale_of(amax_bits(v));
    const uint2 codes = unless_nan(scale, codec.encode(v, table.multiplier[scale]));
    if (row + i * kRowStep < rows) *out_codes = codes;
    scales |= scale << 8 * i;
  }
  // The last thread block may reach past the padded rows.
  store_scales(to, p.layout, row, block, scales,
               row < round_up(to.rows, kSwizzleRows) ? kSteps : 0);
}

inline bool is_plain_rowwise(const Quantize& p) {
  return p.aligned && !p.out[kColumnwise].wanted() && !p.out[kRowwise].rht && !p.square_blocks &&
         p.seed == nullptr && p.rows(0) > 0 && p.cols > 0;
}

template <class Codec>
void launch_rows(const Quantize& p, cudaStream_t stream) {
  const uint32_t across = ceil_div(p.cols, kSwizzleBlocks * kBlock);
  const uint32_t units = ceil_div(p.rows(0), kSwizzleRows) * kUnitsDown * across;
  with_type(p.dtype, [&](auto element) {
    quantize_rows<Codec, decltype(element)>
        <<<ceil_div(units, kThreads / kUnitLanes), kThreads, 0, stream>>>(p, across);
  });
}

}  // namespace ARCHFLAGS_NAMESPACE
