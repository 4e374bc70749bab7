// The host side of the Hopper kernel, for a weight that is packed already.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "common/matmul.h"
#include "common/reduce.cuh"
#include "sm90/host.cuh"
#include "sm90/kernel.cuh"
#include "sm90/plan.h"

namespace ARCHFLAGS_NAMESPACE {

struct Product {
  const void* x;
  const uint8_t* w;
  int64_t m, n, k;
  Epilogue epilogue;
  float* partials;  // partials_bytes() of workspace
};

// Parts of a workspace start at multiples of this.
constexpr size_t kWorkspaceAlignment = 256;

// Only a forced count can be more than a cluster holds.
inline size_t partials_bytes(int64_t m, int64_t n, int64_t k, int splits) {
  const SplitK split = split_k<kStepDepth>(k, splits);
  if (split.count <= kMaxCluster) return 0;
  return round_up(split.workspace_bytes(m, n), kWorkspaceAlignment);
}

struct Kernel {
  void (*function)(Arguments);
  int threads;
  int stage_bytes;

  constexpr int stages(int resident) const {
    return stages_in(resident, stage_bytes, kBarrierBytes);
  }
};

template <nvfp4_dtype kType, int kIndex>
constexpr Kernel kernel_at() {
  using T = Tile<kTileCosts[kIndex].tokens>;
  constexpr Kernel kernel = {matmul_kernel<T, kType>, T::kThreads, T::kStageBytes};
  static_assert((T::kBlocksPerSm == 2) == (kTileCosts[kIndex].step[1] > 0));
  static_assert(kernel.stages(T::kBlocksPerSm) >= 3, "too few stages fit in shared memory");
  static_assert(kernel.stages(T::kBlocksPerSm) * T::kStageBytes >= T::kSums * kConsumers * 4,
                "a slice's sums must fit over its stages");
  return kernel;
}

template <nvfp4_dtype kType, int... kIndices>
constexpr auto kernels(std::integer_sequence<int, kIndices...>) {
  return std::array{kernel_at<kType, kIndices>()...};
}

// `blocks` blocks for each slice. The slices of a tile form a cluster if they fit in one.
class Launch {
 public:
  Launch(const Kernel& kernel, int resident, uint32_t blocks, uint32_t slices,
         cudaStream_t stream) {
    attributes_[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes_[0].val.programmaticStreamSerializationAllowed = 1;
    attributes_[1].id = cudaLaunchAttributeClusterDimension;
    attributes_[1].val.clusterDim = {1, slices, 1};
    config_.gridDim = {blocks, slices};
    config_.blockDim = kernel.threads;
    config_.dynamicSmemBytes = kernel.stages(resident) * kernel.stage_bytes + kBarrierBytes;
    config_.stream = stream;
    config_.attrs = attributes_;
    config_.numAttrs = slices > 1 && slices <= kMaxCluster ? 2 : 1;
  }
  Launch(const Launch&) = delete;
  const cudaLaunchConfig_t* config() const { return &config_; }

 private:
  cudaLaunchAttribute attributes_[2] = {};
  cudaLaunchConfig_t config_ = {};
};

// Every tile takes its share of shared memory, so any that can run in pairs stands for all.
inline cudaError_t find_capacity(const Device& device, const Kernel& kernel, Capacity& capacity) {
  static std::mutex mutex;
  static std::map<int, Capacity> known;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(device.ordinal); found != known.end()) {
    capacity = found->second;
    return cudaSuccess;
  }
  if (const cudaError_t error = allow_shared_memory(kernel.function)) return error;
  for (int resident = 1; resident <= kMaxResident; ++resident) {
    int* clusters = capacity.clusters[resident - 1];
    clusters[0] = resident * device.multiprocessors;
    for (int size = 2; size <= kMaxCluster; ++size) {
      const Launch launch(kernel, resident, clusters[0], size, nullptr);
      const cudaError_t error =
          cudaOccupancyMaxActiveClusters(&clusters[size - 1], kernel.function, launch.config());
      if (error) return error;
    }
  }
  known[device.ordinal] = capacity;
  return cudaSuccess;
}

// `kType` is the type of x.
template <nvfp4_dtype kType>
cudaError_t multiply(const Product& product, const MatmulLaunch& call) {
  static constexpr auto kKernels =
      kernels<kType>(std::make_integer_sequence<int, std::size(kTileCosts)>());
  Capacity capacity;
  if (const cudaError_t error = find_capacity(call.device, kKernels[0], capacity)) return error;
  const int64_t panels = ceil_div(product.n, kChunkRows);
  const Plan plan = make_plan<kStepDepth>(product.m, panels, product.k, call.splits, capacity);
  const Kernel& kernel = kKernels[plan.tile];
  const int tokens = kTileCosts[plan.tile].tokens;

  Arguments args = {};
  args.w = product.w;
  args.epilogue = product.epilogue;
  args.partials = plan.split.count > kMaxCluster ? product.partials : nullptr;
  args.m = product.m;
  args.n = product.n;
  args.chunks = chunks_per_row(product.k);
  args.schedule.strips = ceil_div(product.m, tokens);
  args.schedule.panels = panels;
  args.split = plan.split;
  args.stages = kernel.stages(plan.resident);
  if (const cudaError_t error = describe_x(product.x, product.m, product.k, tokens, args.x)) {
    return error;
  }

  if (const cudaError_t error = allow_shared_memory(kernel.function)) return error;
  const Launch launch(kernel, plan.resident, plan.blocks, plan.split.count, call.stream);
  const cudaError_t error = cudaLaunchKernelEx(launch.config(), kernel.function, args);
  if (error || args.partials == nullptr) return error;
  return reduce_slices(args.partials, plan.split.count, product.m, product.n, product.epilogue,
                       call.stream);
}

}  // namespace ARCHFLAGS_NAMESPACE
