// The kernel of kernel.cuh on FP8 tensor cores, which are twice as fast. It is not exact: x is in
// e4m3 (fp8_input.cuh), and each weight is rounded to e4m3(code * scale / 8) as it is decoded.
//
// A tile is 128 rows of the same packed w by 256 tokens, and a stage is 128 values of K. K is not
// split, so it is for products that have a tile for most multiprocessors.
#pragma once

#include <cuda_fp8.h>

#include "sm90/fp8_input.cuh"
#include "sm90/mainloop.cuh"
#include "sm90/output.cuh"

namespace ARCHFLAGS_NAMESPACE {

struct Fp8Tile : Tile<256> {
  static constexpr int kChunks = kStepChunks;
  static constexpr int kBoxChunks = kStepChunks;  // 128 bytes of a row
  static constexpr int kXChunkBytes = kTokens * kChunkDepth;
  static constexpr int kXBytes = kChunks * kXChunkBytes;
  static constexpr int kWBytes = kChunks * kChunkBytes;
  static constexpr int kStageBytes = kXBytes + kWBytes;
};

// Between two calls of set_aside. If all products have one sign, a sum loses 3% in this many. Half
// as many would lose 1.3%, and take 4% longer.
constexpr int kStepsInTensorCores = 16;

constexpr int kRowScaleBytes = kConsumerWarps * Fp8Tile::kTokens * sizeof(float);

struct Fp8Arguments : Arguments {
  const float* row_scales;  // readable up to a whole tile
};

// A thread's fragment of two blocks, from their words of codes and their word of scales.
__device__ __forceinline__ void decode_to_fp8(uint32_t first, uint32_t second, uint32_t scales,
                                              uint32_t (&fragment)[4]) {
  using D = Decode<NVFP4_FP16>;
  const auto gain = __float2half2_rn(D::kRestore / kFp8Restore);
#pragma unroll
  for (int block = 0; block < 2; ++block) {
    const auto rows = D::scales(scales, block);
    D::Pair codes[4];
    D::codes_of_word(block ? second : first, codes);
    const auto round = [&](int i) {
      const auto exact = __hmul2_rn(__hmul2_rn(codes[i], D::spread(rows, i % 2)), gain);
      return __nv_cvt_halfraw2_to_fp8x2(exact, __NV_SATFINITE, __NV_E4M3);
    };
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      asm("mov.b32 %0, {%1, %2};"
          : "=r"(fragment[2 * block + row])
          : "h"(round(row)), "h"(round(row + 2)));
    }
  }
}

// FP8 tensor cores cut each product to about 14 bits of the running sum, so a long sum must not
// stay in them. Registers cannot hold a second fp32 copy. So `totals` takes the first 8 bits of
// each sum, two to a word, and the rest stays in `sums`, where it is small. The upper sum's part is
// the whole word: its low bits are noise, but the same noise is taken off and put back.
template <int kSums>
__device__ __forceinline__ void set_aside(float (&sums)[kSums], uint32_t (&totals)[kSums / 2]) {
#pragma unroll
  for (int i = 0; i < kSums / 2; ++i) {
    const float low = sums[2 * i] + __uint_as_float(totals[i] << 16);
    const float high = sums[2 * i + 1] + __uint_as_float(totals[i]);
    totals[i] = __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
    sums[2 * i] = low - __uint_as_float(totals[i] << 16);
    sums[2 * i + 1] = high - __uint_as_float(totals[i]);
  }
}

__device__ __forceinline__ void multiply_fp8(int steps, Ring<Fp8Tile>& ring,
                                             float (&sums)[Fp8Tile::kSums]) {
  uint32_t fragments[2][4];  // one is decoded while the other is in use
  uint32_t held = 0;         // the barrier of the stage still in use
  pin(sums);
  for (; steps > 0; --steps) {
    barrier_wait(ring.full(), ring.parity);
    const uint64_t x = matrix_descriptor(shared_address(ring.x(0)));
    const PackedShare shares[] = {{ring.w(0), threadIdx.x}, {ring.w(1), threadIdx.x}};
#pragma unroll
    for (int i = 0; i < 2 * kStepChunks; ++i) {
      const auto& [codes, scales] = shares[i / 2];
      if (i % 2 == 0) decode_to_fp8(codes.x, codes.y, scales.x, fragments[0]);
      if (i % 2 == 1) decode_to_fp8(codes.z, codes.w, scales.y, fragments[1]);
      pin(fragments[i % 2]);
      wgmma_begin();
      wgmma_fp8(sums, fragments[i % 2], x + i * kDescriptorStep);
      wgmma_commit();
      wgmma_wait<1>();
      if (i == 0) release(held);
    }
    held = ring.empty();
    ring.advance();
  }
  wgmma_wait<0>();
  pin(sums);
  release(held);
}

__device__ __forceinline__ void consume_fp8(const Fp8Arguments& args, Ring<Fp8Tile> ring) {
  using T = Fp8Tile;
  const int lane = threadIdx.x % 32;
  auto* row_scales =
      reinterpret_cast<float*>(ring.memory + ring.stages * T::kStageBytes + kBarrierBytes) +
      uniform(threadIdx.x / 32) * T::kTokens;
  for (uint32_t tile = blockIdx.x; tile < args.schedule.tiles(); tile += gridDim.x) {
    const Place place = args.schedule.place(tile);
    const int token = place.strip * T::kTokens;
    __syncwarp();  // the warp has read the last tile's scales
    for (int i = 4 * lane; i < T::kTokens; i += 4 * 32) {
      copy_async<16>(shared_address(row_scales + i),
                     reinterpret_cast<const uint8_t*>(args.row_scales + token + i));
    }
    commit_copies();

    float sums[T::kSums] = {};
    uint32_t totals[T::kSums / 2] = {};
    for (int steps = args.steps();;) {
      const int now = min(steps, kStepsInTensorCores);
      __builtin_assume(now > 0);
      multiply_fp8(now, ring, sums);
      if ((steps -= now) == 0) break;
      set_aside(sums, totals);
    }
    if (tile + gridDim.x >= args.schedule.tiles()) let_next_kernel_start();

    const Output output(args, token, place.panel, args.epilogue.scale());
    wait_for_copies<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < T::kSums / 2; ++i) {
      const float2 scales = reinterpret_cast<const float2*>(row_scales)[i / 2 * 4 + lane % 4];
      sums[2 * i] = (sums[2 * i] + __uint_as_float(totals[i] << 16)) * scales.x;
      sums[2 * i + 1] = (sums[2 * i + 1] + __uint_as_float(totals[i])) * scales.y;
    }
    store_tile<T>(output, sums);
  }
}

__global__ void __launch_bounds__(Fp8Tile::kThreads, 1)
    fp8_kernel(const __grid_constant__ Fp8Arguments args) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const Ring<Fp8Tile> ring = {memory, args.stages};
  const int warp = uniform(threadIdx.x / 32);
  if (warp == kConsumerWarps && is_elected()) prefetch<Fp8Tile>(args);
  ring.prepare(1);
  __syncthreads();
  wait_for_previous_kernel();

  if (warp >= kConsumerWarps) {
    shrink_registers<24>();
    if (warp == kConsumerWarps && is_elected()) produce<Fp8Tile>(args, ring);
  } else {
    grow_registers<240>();
    consume_fp8(args, ring);
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
