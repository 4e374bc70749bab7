// The two ends of the thin kernel's ring. Its stages go to the teams in turn, across tiles too.
#pragma once

#include <type_traits>

#include "common/mma16.cuh"
#include "sm90/thin_tile.cuh"

namespace ARCHFLAGS_NAMESPACE {

// The first stages of this block's first tile. The tiles of a panel lie interleaved, so each of
// their blocks asks for a contiguous share. More than a few stages delay the first one.
template <class T>
__device__ __forceinline__ void prefetch_weight(const ThinArguments& args) {
  constexpr int kStages = 3, kStepBytes = kStepChunks * kChunkBytes;
  const int64_t panel = blockIdx.x / T::kPanelTiles;
  const uint8_t* w = args.w + (panel * args.chunks + args.first_chunk()) * kChunkBytes;
  const int steps = min(args.slice_chunks() / kStepChunks, kStages * T::kPanelTiles);
#pragma unroll 1
  for (int step = blockIdx.x % T::kPanelTiles; step < steps; step += T::kPanelTiles) {
    prefetch_to_l2(w + step * kStepBytes, kStepBytes);
  }
}

// A slice's last stage may reach past its end. What lies there is copied and never multiplied.
template <class T>
__device__ __forceinline__ void produce(const ThinArguments& args, ThinShared<T>& shared) {
  const uint64_t policy = evict_first();
  const int first = args.first_chunk(), end = first + args.slice_chunks();
  const uint32_t bytes =
      T::kChunks * (T::kSlabs * (kSlabCodeBytes + kSlabScaleBytes) + args.m * kLineBytes);
  uint32_t turn = 0;
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < args.tiles; tile += gridDim.x) {
    const int panel_start = tile / T::kPanelTiles * args.chunks;
    const int slab = tile % T::kPanelTiles * T::kSlabs;
#pragma unroll 1
    for (int chunk = first; chunk < end; chunk += T::kChunks, ++turn) {
      auto& stage = shared.stages[turn % kThinStages];
      const uint32_t full = shared_address(&shared.full[turn % kThinStages]);
      barrier_wait(shared_address(&shared.empty[turn % kThinStages]), ~turn / kThinStages % 2);
      barrier_expect(full, bytes);
      copy_box(shared_address(stage.codes), args.codes, 0, slab * kSlabCodeBytes / kLineBytes,
               panel_start + chunk, full, policy);
      copy_box(shared_address(stage.scales), args.scales, slab * kSlabScaleBytes / 4, 0,
               panel_start + chunk, full, policy);
#pragma unroll
      for (int c = 0; c < T::kChunks; ++c) {
        copy_box(shared_address(stage.x[c]), args.x, (chunk + c) * kChunkDepth, 0, full);
      }
    }
  }
}

// One warp's share of the product.
//
// The packed layout gives a lane a quarter of each of four blocks, so four lanes would decode the
// same scales. ldmatrix transposes that: a lane gets one whole block of two rows. An MMA adds over
// K in any order, so the lane only has to take the same 16 values of x, which lie side by side.
template <class T, nvfp4_dtype kType>
class ThinProduct {
 public:
  using Sums = float[kWarpSlabs][T::kGroups][4];

  __device__ ThinProduct(const ThinArguments& args, uint32_t warp)
      : turn_(warp / kTeamWarps),
        chunk_(warp / T::kBands * kStepChunks),
        chunks_(computed_once(args.slice_chunks())),
        block_(computed_once(threadIdx.x % kChunkBlocks)) {
    const uint32_t lane = threadIdx.x % 32, chunk = chunk_ % T::kChunks;
    const uint32_t slab = chunk * T::kSlabs + warp % T::kBands * kWarpSlabs;
    scales_at_ = computed_once(slab * kSlabScaleBytes + lane / 2 * 4);
#pragma unroll
    for (int s = 0; s < kWarpSlabs; ++s) {
      codes_at_[s] = swizzled((slab + s) * kSlabCodeBytes + lane % 8 * 64 + lane / 8 * 16);
    }
#pragma unroll
    for (int i = 0; i < 2 * T::kGroups; ++i) {
      const uint32_t token = min(i / 2 * 8 + lane / 4, args.m - 1);
      x_at_[i / 2][i % 2] =
          swizzled((chunk * T::kTokens + token) * kLineBytes + lane % 4 * 32 + i % 2 * 16);
    }
  }

  __device__ __forceinline__ void multiply_tile(ThinShared<T>& shared, Sums& sums) {
    const uint32_t end = round_up(chunks_, T::kChunks);
#pragma unroll 1
    for (; chunk_ < end; chunk_ += kTeams * T::kChunks, turn_ += kTeams) {
      const uint32_t stage = turn_ % kThinStages;
      barrier_wait(shared_address(&shared.full[stage]), turn_ / kThinStages % 2);
      if (T::kChunks == kStepChunks || chunk_ < chunks_) {
#pragma unroll
        for (int c = 0; c < kStepChunks; ++c) multiply_chunk(shared.stages[stage], c, sums);
      }
      barrier_arrive_if(true, shared_address(&shared.empty[stage]));
    }
    chunk_ -= end;
  }

 private:
  using D = Decode<kType>;
  using Math = std::conditional_t<kType == NVFP4_BF16, Bf16, Fp16>;

  __device__ __forceinline__ void multiply_chunk(const typename ThinShared<T>::Stage& stage, int c,
                                                 Sums& sums) const {
    uint32_t words[kWarpSlabs][4];
    typename D::Pair scales[kWarpSlabs];
#pragma unroll
    for (int s = 0; s < kWarpSlabs; ++s) {
      auto& [first, second, third, fourth] = words[s];
      load_matrices(first, second, third, fourth, stage.codes[c][0] + codes_at_[s]);
      const uint32_t word = *reinterpret_cast<const uint32_t*>(stage.scales[c][s] + scales_at_);
      scales[s] = D::scales(word, block_);
    }
    uint4 x[T::kGroups][2];
#pragma unroll
    for (int i = 0; i < 2 * T::kGroups; ++i) {
      x[i / 2][i % 2] = *reinterpret_cast<const uint4*>(stage.x[c][0] + x_at_[i / 2][i % 2]);
    }
    // Word j holds values 2j and 2j + 1 of each half of the block. Two words make an MMA a half.
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
#pragma unroll
      for (int s = 0; s < kWarpSlabs; ++s) {
        typename D::Pair codes[2][4];
        D::codes_of_word(words[s][j], codes[0]);
        D::codes_of_word(words[s][j + 1], codes[1]);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          uint32_t w[4];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const auto value =
                __hmul2_rn(codes[i / 2][2 * half + i % 2], D::spread(scales[s], i % 2));
            w[i] = reinterpret_cast<const uint32_t&>(value);
          }
#pragma unroll
          for (int g = 0; g < T::kGroups; ++g) {
            const uint4& values = x[g][half];
            Math::mma(sums[s][g], w, {j ? values.z : values.x, j ? values.w : values.y});
          }
        }
      }
    }
  }

  uint32_t turn_;            // the next stage, counted from the block's start
  uint32_t chunk_, chunks_;  // the next and the end, within the slice
  uint32_t block_;           // this lane's, in every chunk
  uint32_t codes_at_[kWarpSlabs], scales_at_, x_at_[T::kGroups][2];  // bytes into a stage's parts
};

}  // namespace ARCHFLAGS_NAMESPACE
