// From the thin kernel's sums to the result, always added in the same order.
//
// A unit is 16 columns by 8 tokens, and warp u adds up the block's parts of unit u. In a cluster it
// sends that to the block that owns the unit, where a barrier counts the bytes. That needs no
// fence, and no block has to wait before it leaves.
#pragma once

#include "sm90/thin_tile.cuh"
#include "sm90/wgmma.cuh"

namespace ARCHFLAGS_NAMESPACE {

// How many lanes of each four take part. With few tokens, the others have no sums to add.
template <class T>
__device__ __forceinline__ uint32_t busy_lanes(const ThinArguments& args) {
  return T::kGroups > 1 ? 4 : ceil_div(args.m, 2);
}

template <class T>
__device__ __forceinline__ uint32_t inbox_bytes(const ThinArguments& args) {
  const uint32_t owned = (T::kUnits + gridDim.y - 1 - blockIdx.y) / gridDim.y;
  return owned * gridDim.y * 8 * busy_lanes<T>(args) * sizeof(float4);
}

template <class T, nvfp4_dtype kType>
class ThinOutput {
 public:
  // Before the main loop, which hides these loads. `store` pins them, so no use moves ahead of it.
  __device__ ThinOutput(const ThinArguments& args, uint32_t tile, uint32_t warp)
      : args_(args),
        warp_(warp),
        token_(warp % T::kGroups * 8 + threadIdx.x % 4 * 2),
        column_(tile * T::kRows + warp / T::kGroups * kSlabRows + threadIdx.x % 32 / 4 * 2),
        slot_(computed_once(warp / gridDim.y * gridDim.y)) {
    const Epilogue& epilogue = args.epilogue;
    if (warp >= T::kUnits) return;
    scales_[0] = *epilogue.b_scale;
    if (epilogue.a_scale != nullptr) scales_[1] = *epilogue.a_scale;
    const uint16_t* bias = static_cast<const uint16_t*>(epilogue.bias);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (bias != nullptr && column_ + i < args.n) bias_[i] = bias[column_ + i];
    }
  }

  // By all consumers. `parts` must be free.
  __device__ __forceinline__ void finish(ThinShared<T>& shared,
                                         const float (&sums)[kWarpSlabs][T::kGroups][4]) {
    const uint32_t lane = threadIdx.x % 32;
    const bool is_busy = lane % 4 < busy_lanes<T>(args_);
    auto* mine = shared.parts[warp_ / T::kBands] + warp_ % T::kBands * kWarpSlabs * T::kGroups;
#pragma unroll
    for (int i = 0; i < kWarpSlabs * T::kGroups; ++i) {
      const auto& [a, b, c, d] = sums[i / T::kGroups][i % T::kGroups];
      if (is_busy) mine[i][lane] = {a, b, c, d};
    }
    sync_threads<32 * kThinWarps>();
    if (warp_ >= T::kUnits || !is_busy) return;

    float4 total = shared.parts[0][warp_][lane];
#pragma unroll
    for (int part = 1; part < T::kParts; ++part) add(total, shared.parts[part][warp_][lane]);
    if (gridDim.y > 1) {
      const uint32_t owner = warp_ - slot_, delivered = shared_address(&shared.delivered);
      store_to_cluster(in_block(shared_address(&shared.inbox[slot_ + blockIdx.y][lane]), owner),
                       total, in_block(delivered, owner));
      if (owner != blockIdx.y) return;
      barrier_wait(delivered, 0);
      total = {};
#pragma unroll
      for (int slice = 0; slice < kMaxCluster; ++slice) {
        if (slice < gridDim.y) add(total, shared.inbox[slot_ + slice][lane]);
      }
    }
    store(total);
  }

 private:
  static __device__ __forceinline__ void add(float4& total, float4 part) {
    total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  }

  __device__ __forceinline__ void store(float4 total) {
    pin(scales_);
    pin(bias_);
    const Epilogue& epilogue = args_.epilogue;
    const float sums[2][2] = {{total.x, total.y}, {total.z, total.w}};
    const int64_t at = int64_t{token_} * args_.n + column_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = i % 2, token = i / 2;
      // The sum takes this power of two, because a large global scale could overflow with it.
      const float value = fmaf(sums[column][token] * Decode<kType>::kRestore,
                               scales_[0] * scales_[1], epilogue.value_of(bias_[column]));
      if (token_ + token < args_.m && column_ + column < args_.n) {
        epilogue.store(at + token * args_.n + column, value);
      }
    }
  }

  const ThinArguments& args_;
  uint32_t warp_;
  int token_, column_;
  uint32_t slot_;  // in the owner's inbox, of the first slice
  float scales_[2] = {1, 1};
  uint32_t bias_[2] = {};
};

}  // namespace ARCHFLAGS_NAMESPACE
