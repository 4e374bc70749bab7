// Quantizes the input of an expert's product, with a thread block to each pair of a token and an
// expert. The bytes are those of `quantize` on that row alone, or with the expert's stored scale.
//
// A Source gives a pair's values: `Source::Row(source, pair, row, expert).load(block, values)`.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

#include "common/dependent_launch.cuh"
#include "common/experts/route.cuh"
#include "common/experts/values.cuh"
#include "common/runs/activation.cuh"
#include "common/runs/stack.cuh"
#include "quantize/blocks.cuh"
#include "quantize/software_codec.cuh"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kRowThreads = ScaleTable::kEntries;

__device__ __forceinline__ void load_block(const uint4* row, int block, int dtype,
                                           float (&v)[kBlock]) {
  widen(row[2 * block], dtype, v);
  widen(row[2 * block + 1], dtype, v + kPiece);
}

// The layer's input.
struct Tokens {
  const uint4* x;
  int top, hidden, dtype;

  struct Row {
    __device__ __forceinline__ Row(const Tokens& source, int pair, int, int)
        : values(source.x + int64_t{pair / source.top} * (source.hidden / kPiece)),
          dtype(source.dtype) {}

    __device__ __forceinline__ void load(int block, float (&v)[kBlock]) const {
      load_block(values, block, dtype, v);
    }

    const uint4* values;
    int dtype;
  };
};

// The first product's raw bf16 sums, scaled and activated in fp32.
struct Activations {
  const uint4* sums;
  const float* row_scales;
  const float* weight_scales;  // for each expert, or for each expert's gate and up
  int columns, activation, gated;

  struct Row {
    __device__ __forceinline__ Row(const Activations& source, int, int row, int expert)
        : source(source),
          sums(source.sums + int64_t{row} * (source.columns / kPiece)),
          first(source.row_scales[row] * source.weight_scales[expert << source.gated]),
          second(source.row_scales[row] *
                 source.weight_scales[(expert << source.gated) + source.gated]) {}

    __device__ __forceinline__ void load(int block, float (&v)[kBlock]) const {
      float up[kBlock];
      if (source.gated) {
        float both[2][kBlock];
        load_block(sums, 2 * block, NVFP4_BF16, both[0]);
        load_block(sums, 2 * block + 1, NVFP4_BF16, both[1]);
#pragma unroll
        for (int i = 0; i < kBlock; ++i) {
          v[i] = both[i / 8][i % 8 * 2];
          up[i] = both[i / 8][i % 8 * 2 + 1] * second;
        }
      } else {
        load_block(sums, block, NVFP4_BF16, v);
#pragma unroll
        for (float& value : up) value = 1.0f;
      }
      with_activation(source.activation, [&](auto activate) {
#pragma unroll
        for (int i = 0; i < kBlock; ++i) v[i] = activate(v[i] * first) * up[i];
      });
    }

    const Activations& source;
    const uint4* sums;
    float first, second;
  };
};

// The rows in the order of their runs.
struct QuantizedRows {
  uint2* codes;
  uint8_t* scales;
  float* factors;       // each row's global scale, times its expert's `also`
  int blocks;           // in a row
  const float* stored;  // every other one is an expert's stored scale, or 0; or null
  Calibration stored_as;
  const float* also;  // or null
};

// Without a stored scale, a first pass over the row finds its amax, and the second finds it in L1.
// Swizzled scales get no padding, so they need K % 64 = 0.
template <class Source, nvfp4_layout kLayout, bool kDependent>
__global__ void __launch_bounds__(kRowThreads)
    quantize_expert_rows(const __grid_constant__ Source source, const Routing routing,
                         const QuantizedRows out) {
  __shared__ SoftwareCodec codec;
  __shared__ ScaleTable table;
  __shared__ uint32_t row_amax;
  codec.prepare();
  if (threadIdx.x == 0) row_amax = 0;
  follow_previous_kernel<kDependent>();
  const int pair = blockIdx.x, expert = routing.ids[pair];
  if (expert < 0) return;

  const int row = routing.rows[pair];
  const typename Source::Row values(source, pair, row, expert);
  const float stored = out.stored ? out.stored[2 * expert] : 0.0f;
  const int before = kLayout == NVFP4_LAYOUT_SWIZZLED ? routing.runs[expert].first : 0;
  uint8_t* scales = out.scales;
  if (kLayout == NVFP4_LAYOUT_SWIZZLED) scales += swizzled_run_row(before, expert) * out.blocks;

  // One loop for both passes, so that there is one copy of the Source's code.
#pragma unroll 1
  for (int pass = stored != 0.0f; pass < 2; ++pass) {
    __syncthreads();
    if (pass == 1) {
      const TensorScale scale = stored != 0.0f
                                    ? TensorScale(stored, out.stored_as)
                                    : TensorScale(__uint_as_float(row_amax), Calibration::kAmax);
      table.prepare(scale, threadIdx.x);
      if (threadIdx.x == 0) {
        out.factors[row] = scale.global_scale() * (out.also ? out.also[expert] : 1.0f);
      }
      __syncthreads();
    }
    uint32_t amax = 0;
#pragma unroll 1
    for (int block = threadIdx.x; block < out.blocks; block += kRowThreads) {
      float v[kBlock];
      values.load(block, v);
      if (pass == 0) {
        amax = max(amax, finite_amax_bits(v));
        continue;
      }
      const uint32_t scale = table.scale_of(amax_bits(v));
      out.codes[int64_t{row} * out.blocks + block] =
          unless_nan(scale, codec.encode(v, table.multiplier[scale]));
      scales[scale_offset(kLayout, row - before, block, out.blocks)] = scale;
    }
    if (pass == 0) atomicMax(&row_amax, amax);
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
