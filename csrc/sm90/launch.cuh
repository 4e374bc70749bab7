// The host side of a dense product on Hopper, for a weight that is packed already.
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
#include "sm90/product.cuh"
#include "sm90/thin_launch.cuh"

namespace ARCHFLAGS_NAMESPACE {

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
  constexpr int shared_bytes(int resident) const {
    return stages(resident) * stage_bytes + kBarrierBytes;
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
      const Launch launch(clusters[0], size, kernel.threads, kernel.shared_bytes(resident),
                          nullptr);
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
  if (product.m <= kThinTokens &&
      split_k<kStepDepth>(product.k, call.splits).count <= kMaxCluster) {
    const ThinPlan plan =
        make_thin_plan<kStepDepth>(product.m, product.n, product.k, call.splits, capacity);
    return launch_thin<kType>(product, plan, call.stream);
  }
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
  const Launch launch(plan.blocks, plan.split.count, kernel.threads,
                      kernel.shared_bytes(plan.resident), call.stream);
  const cudaError_t error = cudaLaunchKernelEx(launch.config(), kernel.function, args);
  if (error || args.partials == nullptr) return error;
  return reduce_slices(args.partials, plan.split.count, product.m, product.n, product.epilogue,
                       call.stream);
}

}  // namespace ARCHFLAGS_NAMESPACE
