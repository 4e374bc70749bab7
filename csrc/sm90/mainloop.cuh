// The two ends of the ring: one thread fills stages, and eight warps decode and multiply them.
#pragma once

#include <type_traits>

#include "common/mma16.cuh"
#include "sm90/tile.cuh"
#include "sm90/wgmma.cuh"

namespace ARCHFLAGS_NAMESPACE {

// The first byte of this block's slice of a panel.
__device__ __forceinline__ const uint8_t* slice_of(const Arguments& args, int panel) {
  return args.w + (int64_t{panel} * args.chunks + args.first_chunk()) * kChunkBytes;
}

// More than a few steps ahead delays the first one.
template <class T>
__device__ __forceinline__ void prefetch(const Arguments& args) {
  constexpr int kSteps = 4, kStepBytes = kStepChunks * kChunkBytes;
  const uint8_t* w = slice_of(args, args.schedule.place(blockIdx.x).panel);
  for (int step = 0; step < min(args.steps(), kSteps); ++step) {
    prefetch_to_l2(w + step * kStepBytes, kStepBytes);
  }
  prefetch_map(args.x);
}

// The copy engine gives zeros for the parts of a box that lie outside x.
template <class T>
__device__ __forceinline__ void produce(const Arguments& args, Ring<T> ring) {
  const uint64_t policy = args.schedule.strips == 1 ? evict_first() : evict_normally();
  const int first = args.first_chunk(), chunks = args.steps() * kStepChunks;
  for (uint32_t tile = blockIdx.x; tile < args.schedule.tiles(); tile += gridDim.x) {
    const Place place = args.schedule.place(tile);
    const uint8_t* w = slice_of(args, place.panel);
    for (int chunk = 0; chunk < chunks; chunk += T::kChunks, w += T::kWBytes, ring.advance()) {
      barrier_wait(ring.empty(), ring.parity ^ 1);
      barrier_expect(ring.full(), T::kStageBytes);
      copy_bytes(shared_address(ring.w(0)), w, T::kWBytes, ring.full(), policy);
#pragma unroll
      for (int c = 0; c < T::kChunks; ++c) {
        copy_box(shared_address(ring.x(c)), args.x, (first + chunk + c) * kChunkDepth,
                 place.strip * T::kTokens, ring.full());
      }
    }
  }
}

// Tell the producer that this thread has finished with a stage. The barrier 0 stands for none.
// One arrival for each warp is no faster, and racecheck cannot follow it.
__device__ __forceinline__ void release(uint32_t empty) { barrier_arrive_if(empty != 0, empty); }

template <nvfp4_dtype kType, int kSums>
__device__ __forceinline__ void issue_chunk(uint32_t (&fragments)[kChunkBlocks][4],
                                            const uint8_t* x, float (&sums)[kSums]) {
  const uint64_t descriptor = matrix_descriptor(shared_address(x));
#pragma unroll
  for (auto& fragment : fragments) pin(fragment);
  wgmma_begin();
#pragma unroll
  for (int block = 0; block < kChunkBlocks; ++block) {
    wgmma<kType>(sums, fragments[block], descriptor + block * kDescriptorStep);
  }
  wgmma_commit();
}

template <class T, nvfp4_dtype kType, int kSums>
__device__ __forceinline__ void multiply_with_wgmma(int steps, Ring<T>& ring,
                                                    float (&sums)[kSums]) {
  uint32_t fragments[kStepChunks][kChunkBlocks][4];  // one is decoded while the other is in use
  uint32_t held = 0;                                 // the barrier of the stage still in use
  pin(sums);
  for (; steps > 0; --steps) {
#pragma unroll
    for (int i = 0; i < kStepChunks; ++i) {
      const int chunk = i % T::kChunks;
      if (chunk == 0) barrier_wait(ring.full(), ring.parity);
      decode_chunk<kType>(ring.w(chunk), threadIdx.x, fragments[i]);
      issue_chunk<kType>(fragments[i], ring.x(chunk), sums);
      wgmma_wait<1>();
      if (chunk == 0) release(held);
      if (chunk == T::kChunks - 1) {
        held = ring.empty();
        ring.advance();
      }
    }
  }
  wgmma_wait<0>();
  pin(sums);
  release(held);
}

// The same product, for a kernel with a main loop for each width. What is in flight at the top of a
// loop, ptxas holds in registers throughout the kernel, so here nothing is. That costs about 2%.
template <class T, nvfp4_dtype kType, int kSums>
__device__ __forceinline__ void multiply_and_drain(int steps, Ring<T>& ring, float (&sums)[kSums]) {
  uint32_t fragments[kStepChunks][kChunkBlocks][4];
  const auto decode = [&](int i) {
    if (i % T::kChunks == 0) barrier_wait(ring.full(), ring.parity);
    decode_chunk<kType>(ring.w(i % T::kChunks), threadIdx.x, fragments[i]);
#pragma unroll
    for (auto& fragment : fragments[i]) pin(fragment);
  };
  // Returns the barrier of a stage that this chunk is the last of.
  const auto issue = [&](int i) {
    issue_chunk<kType>(fragments[i], ring.x(i % T::kChunks), sums);
    if (i % T::kChunks < T::kChunks - 1) return 0u;
    const uint32_t empty = ring.empty();
    ring.advance();
    return empty;
  };
  pin(sums);
  decode(0);
  uint32_t held;
  for (;;) {
    held = issue(0);
    decode(1);
    const uint32_t first = held;
    held = issue(1);
    wgmma_wait<1>();
    release(first);
    if (--steps == 0) break;
    decode(0);
    // This wait is over already. As a branch, it keeps ptxas from putting the next one first.
    barrier_wait(ring.full(), ring.parity);
    wgmma_wait<0>();
    release(held);
  }
  wgmma_wait<0>();
  pin(sums);
  release(held);
}

template <class T, nvfp4_dtype kType, int kSums>
__device__ __forceinline__ void multiply_with_mma(int steps, Ring<T>& ring, float (&sums)[kSums]) {
  static_assert(T::kChunks == kStepChunks, "a stage is one step");
  using Math = std::conditional_t<kType == NVFP4_BF16, Bf16, Fp16>;
  // One ldmatrix reads 8 tokens by two blocks. The swizzle moves a row's pieces by its index.
  const uint32_t row = threadIdx.x % 8, piece = threadIdx.x % 32 / 8;
  const uint32_t offset = row * 128 + (piece ^ row) * 16;
  float totals[2][kSums / 4][4] = {};  // of even and odd blocks, so that two MMAs are in flight
  for (; steps > 0; --steps, ring.advance()) {
    barrier_wait(ring.full(), ring.parity);
#pragma unroll
    for (int chunk = 0; chunk < T::kChunks; ++chunk) {
      uint32_t w[kChunkBlocks][4];
      decode_chunk<kType>(ring.w(chunk), threadIdx.x, w);
#pragma unroll
      for (int block = 0; block < kChunkBlocks; block += 2) {
#pragma unroll
        for (int group = 0; group < kSums / 4; ++group) {
          uint32_t even[2], odd[2];
          load_matrices(even[0], even[1], odd[0], odd[1],
                        ring.x(chunk) + group * 1024 + (offset ^ block * 32));
          Math::mma(totals[0][group], w[block], even);
          Math::mma(totals[1][group], w[block + 1], odd);
        }
      }
    }
    release(ring.empty());
  }
#pragma unroll
  for (int i = 0; i < kSums; ++i) sums[i] = totals[0][i / 4][i % 4] + totals[1][i / 4][i % 4];
}

}  // namespace ARCHFLAGS_NAMESPACE
