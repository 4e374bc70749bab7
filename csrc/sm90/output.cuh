// From the threads' sums to the result. A thread's sums come in groups of four: two neighbouring
// tokens by two neighbouring columns, so eight lanes fill a 32-byte sector of a row.
#pragma once

#include "sm90/tile.cuh"

namespace ARCHFLAGS_NAMESPACE {

class Output {
 public:
  __device__ Output(const Arguments& args, int token, int panel, float scale)
      : args_(args),
        token_(token + threadIdx.x % 4 * 2),
        column_(panel * kChunkRows + threadIdx.x / 4 * 2),
        scale_(scale) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const bool adds_bias = args.partials == nullptr && column_ + i < args.n;
      bias_[i] = adds_bias ? args.epilogue.bias_at(column_ + i) : 0.0f;
    }
  }

  // Whether store_unchecked serves this thread's first `groups` groups.
  __device__ bool is_inside(int groups) const {
    return args_.partials == nullptr && args_.n % 2 == 0 && column_ < args_.n &&
           token_ + groups * 8 - 7 < args_.m;
  }

  __device__ void store_unchecked(int group, float4 sums) const {
    uint32_t* out = static_cast<uint32_t*>(args_.epilogue.out) + index(0) / 2;
    const uint64_t stride = static_cast<uint32_t>(args_.n) / 2;
    out[stride * (group * 8)] = args_.epilogue.round(finish(sums.x, 0), finish(sums.z, 1));
    out[stride * (group * 8 + 1)] = args_.epilogue.round(finish(sums.y, 0), finish(sums.w, 1));
  }

  __device__ void store(int group, float4 sums) const {
    store_token(group * 8, finish(sums.x, 0), finish(sums.z, 1));
    store_token(group * 8 + 1, finish(sums.y, 0), finish(sums.w, 1));
  }

 private:
  __device__ float finish(float sum, int i) const { return fmaf(sum, scale_, bias_[i]); }
  __device__ int64_t index(int token) const { return int64_t{token_ + token} * args_.n + column_; }

  __device__ void store_token(int token, float first, float second) const {
    if (token_ + token >= args_.m || column_ >= args_.n) return;
    const int64_t at = index(token);
    const bool has_second = column_ + 1 < args_.n;
    if (args_.partials != nullptr) {
      float* slice = args_.partials + int64_t{args_.m} * args_.n * blockIdx.y;
      slice[at] = first;
      if (has_second) slice[at + 1] = second;
    } else if (args_.n % 2 == 0) {
      static_cast<uint32_t*>(args_.epilogue.out)[at / 2] = args_.epilogue.round(first, second);
    } else {
      args_.epilogue.store(at, first);
      if (has_second) args_.epilogue.store(at + 1, second);
    }
  }

  const Arguments& args_;
  int token_, column_;
  float scale_, bias_[2];
};

template <int kSums>
__device__ __forceinline__ float4 group_of(const float (&sums)[kSums], int group) {
  return {sums[4 * group], sums[4 * group + 1], sums[4 * group + 2], sums[4 * group + 3]};
}

template <class T>
__device__ __forceinline__ void store_tile(const Output& output, const float (&sums)[T::kSums]) {
  if (output.is_inside(T::kGroups)) {
#pragma unroll
    for (int g = 0; g < T::kGroups; ++g) output.store_unchecked(g, group_of(sums, g));
  } else {
#pragma unroll
    for (int g = 0; g < T::kGroups; ++g) output.store(g, group_of(sums, g));
  }
}

// Each slice of a cluster lays its sums over its stages, then adds up, in slice order, and stores
// its share of the first `tokens` tokens.
template <class T>
__device__ __forceinline__ void reduce_tile(const Output& output, const float (&sums)[T::kSums],
                                            int tokens, uint8_t* stages) {
  float4* mine = reinterpret_cast<float4*>(stages) + threadIdx.x;
  sync_threads<kConsumers>();
#pragma unroll
  for (int g = 0; g < T::kGroups; ++g) mine[g * kConsumers] = group_of(sums, g);
  sync_cluster();
  const int slices = gridDim.y, groups = min(T::kGroups, ceil_div(tokens, 8));
  for (int g = (blockIdx.y + threadIdx.x / 32) % slices; g < groups; g += slices) {
    const uint32_t address = shared_address(mine + g * kConsumers);
    float4 parts[kMaxCluster] = {};
#pragma unroll
    for (int slice = 0; slice < kMaxCluster; ++slice) {
      if (slice < slices) parts[slice] = load_from_cluster(in_block(address, slice));
    }
    float4 total = {};
#pragma unroll
    for (const float4& part : parts) {
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    output.store(g, total);
  }
  arrive_in_cluster();  // no block may leave while another can still read its shared memory
  wait_in_cluster();
}

}  // namespace ARCHFLAGS_NAMESPACE
