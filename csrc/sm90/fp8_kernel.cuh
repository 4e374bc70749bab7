// The kernel of kernel.cuh on FP8 tensor cores, which are twice as fast. It is not exact: x is in
// e4m3 (fp8_input.cuh), and so is each weight once it is decoded (fp8_weight.cuh).
//
// A tile is 128 rows of the same packed w by 256 tokens, and a stage is 128 values of K. K is not
// split, so it is for products that have a tile for most multiprocessors.
#pragma once

#include "sm90/fp8_weight.cuh"
#include "sm90/mainloop.cuh"
#include "sm90/output.cuh"

namespace ARCHFLAGS_NAMESPACE {

struct Fp8Tile : Tile<256> {
  static constexpr int kChunks = kStepChunks;
  static constexpr int kXChunkBytes = kTokens * kChunkDepth;
  static constexpr int kXBytes = kChunks * kXChunkBytes;
  static constexpr int kWBytes = kChunks * kChunkBytes;
  static constexpr int kStageBytes = kXBytes + kWBytes;
};

// Between two calls of set_aside. If all products have one sign, a sum loses 3% in this many. Half
// as many would lose 1.3%, and take about 4% longer.
constexpr int kStepsInTensorCores = 16;

// In shared memory, after the ring.
struct Fp8Tables {
  uint2 magnitudes[kPackedScales];
  float row_scales[kConsumerWarps][Fp8Tile::kTokens];
};

struct Fp8Arguments : Arguments {
  CUtensorMap w_chunks;
  const float* row_scales;  // readable up to a whole tile
};

__device__ __forceinline__ void produce_fp8(const Fp8Arguments& args, Ring<Fp8Tile> ring) {
  const uint64_t policy = args.schedule.strips == 1 ? evict_first() : evict_normally();
  for (uint32_t tile = blockIdx.x; tile < args.schedule.tiles(); tile += gridDim.x) {
    const Place place = args.schedule.place(tile);
    for (int chunk = 0; chunk < args.chunks; chunk += Fp8Tile::kChunks, ring.advance()) {
      barrier_wait(ring.empty(), ring.parity ^ 1);
      barrier_expect(ring.full(), Fp8Tile::kStageBytes);
      copy_box(shared_address(ring.w(0)), args.w_chunks, 0, 0, place.panel * args.chunks + chunk,
               ring.full(), policy);
      copy_box(shared_address(ring.x(0)), args.x, chunk * kChunkDepth,
               place.strip * Fp8Tile::kTokens, ring.full());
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
                                             const Fp8Block::Offsets& at, const uint2* magnitudes,
                                             float (&sums)[Fp8Tile::kSums]) {
  uint32_t fragments[2][4];  // one is decoded while the other is in use
  uint32_t held = 0;         // the barrier of the stage still in use
  pin(sums);
  const auto issue = [&](int half, uint64_t x) {
    pin(fragments[half]);
    wgmma_begin();
    wgmma_fp8(sums, fragments[half], x);
    wgmma_commit();
  };
  barrier_wait(ring.full(), ring.parity);
  // Each block is loaded ahead, as its magnitudes are two reads of shared memory away.
  Fp8Block block(ring.w(0), 0, at, magnitudes);
  for (; steps > 0; --steps) {
    const uint64_t x = matrix_descriptor(shared_address(ring.x(0)));
#pragma unroll
    for (int chunk = 0; chunk < kStepChunks; ++chunk) {
      block.decode(0, fragments[0]);
      issue(0, x + 2 * chunk * kDescriptorStep);
      wgmma_wait<1>();
      if (chunk == 0) release(held);
      block.decode(1, fragments[1]);
      issue(1, x + (2 * chunk + 1) * kDescriptorStep);
      if (chunk == 0) {
        block = Fp8Block(ring.w(0), 1, at, magnitudes);
      } else {
        held = ring.empty();
        ring.advance();
        if (steps > 1) {
          barrier_wait(ring.full(), ring.parity);
          block = Fp8Block(ring.w(0), 0, at, magnitudes);
        }
      }
      wgmma_wait<1>();
    }
  }
  wgmma_wait<0>();
  pin(sums);
  release(held);
}

__device__ __forceinline__ void consume_fp8(const Fp8Arguments& args, Ring<Fp8Tile> ring,
                                            Fp8Tables& tables) {
  using T = Fp8Tile;
  const int lane = threadIdx.x % 32;
  float* row_scales = tables.row_scales[uniform(threadIdx.x / 32)];
  const Fp8Block::Offsets at;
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
      multiply_fp8(now, ring, at, tables.magnitudes, sums);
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
  auto& tables =
      *reinterpret_cast<Fp8Tables*>(memory + args.stages * Fp8Tile::kStageBytes + kBarrierBytes);
  if (warp == kConsumerWarps && is_elected()) {
    prefetch<Fp8Tile>(args);
    prefetch_map(args.w_chunks);
  }
  if (threadIdx.x < kPackedScales) tables.magnitudes[threadIdx.x] = magnitudes_of(threadIdx.x);
  ring.prepare(1);
  __syncthreads();
  wait_for_previous_kernel();

  if (warp >= kConsumerWarps) {
    shrink_registers<24>();
    if (warp == kConsumerWarps && is_elected()) produce_fp8(args, ring);
  } else {
    grow_registers<240>();
    consume_fp8(args, ring, tables);
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
