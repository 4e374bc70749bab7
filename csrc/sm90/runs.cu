// The host side of the grouped kernel: its tile, its slices of K and its launch.
#include "sm90/runs.h"

#include <algorithm>
#include <iterator>

#include "common/dependent_launch.cuh"
#include "sm90/host.cuh"
#include "sm90/runs_kernel.cuh"

namespace ARCHFLAGS_NAMESPACE {

struct RunKernel {
  void (*function[2])(RunArguments);  // by nvfp4_dtype
  int tokens, granule, boxes;
  unsigned threads;
  int stage_bytes, resident;
  bool gathers;
};

template <int kTokens>
constexpr RunKernel run_kernel() {
  using T = RunTile<kTokens>;
  return {{runs_kernel<T, NVFP4_BF16>, runs_kernel<T, NVFP4_FP16>},
          kTokens,
          T::kGranule,
          T::kBoxes,
          T::kThreads,
          T::kStageBytes,
          T::kBlocksPerSm,
          T::kGathers};
}

constexpr RunKernel kRunKernels[] = {run_kernel<16>(), run_kernel<64>(), run_kernel<256>()};

}  // namespace ARCHFLAGS_NAMESPACE

namespace nvfp4::sm90 {

using namespace ARCHFLAGS_NAMESPACE;

RunProducts::RunProducts(const Device& device, const RunShape& shape)
    : multiprocessors_(device.multiprocessors), shape_(shape), kernel_(0) {
  constexpr int kLast = std::size(kRunKernels) - 1;
  while (kernel_ < kLast && shape.typical() > height()) ++kernel_;
}

int RunProducts::height() const { return kRunKernels[kernel_].tokens; }
int RunProducts::granule() const { return kRunKernels[kernel_].granule; }
bool RunProducts::gathers() const { return kRunKernels[kernel_].gathers; }

// More slices even out the blocks' shares, but each costs a start and its fp32 sums.
int RunProducts::slices(int n, int k) const {
  constexpr int kLeastSteps = 4;
  const double tiles = shape_.expected_strips(height()) * ceil_div(n, kChunkRows);
  const double waves = tiles / (multiprocessors_ * kRunKernels[kernel_].resident);
  const double steps = ceil_div(k, kStepDepth), overhead = 1.0 + shape_.typical() / 8.0;
  const auto time = [&](int slices) {
    return (std::max(waves * slices, 0.75) + 0.25) * (steps / slices + overhead);
  };
  int best = 1;
  for (int slices = 2; slices <= std::min<double>(kMostSlices, steps / kLeastSteps); ++slices) {
    if (time(slices) < time(best)) best = slices;
  }
  return best;
}

cudaError_t RunProducts::launch(const RunProduct& product, nvfp4_dtype type,
                                cudaStream_t stream) const {
  const RunKernel& kernel = kRunKernels[kernel_];
  const int64_t k = product.w.cols;
  const uint32_t panels = ceil_div(product.n, kChunkRows);
  const int strips = std::max(shape_.most_strips(height()), product.table.lone_rows);
  const int64_t jobs = int64_t{strips} * panels * product.slices;
  if (jobs > INT32_MAX) return cudaErrorInvalidConfiguration;

  constexpr int kOtherBytes = kBarrierBytes + kJobBytes;
  const int stages = stages_in(kernel.resident, kernel.stage_bytes, kOtherBytes);
  RunArguments args = {{},
                       product,
                       static_cast<int>(chunks_per_row(k)),
                       panels,
                       split_k<kStepDepth>(k, product.slices),
                       stages};
  if (const cudaError_t error = allow_shared_memory(kernel.function[type])) return error;
  const int rows = product.one_row ? 1 : product.rows;
  for (int i = 0; i < kernel.boxes && !product.sources; ++i) {
    if (const cudaError_t error = describe_x(product.x, rows, k, height() >> i, args.maps[i]))
      return error;
  }
  const dim3 blocks(std::min<int64_t>(jobs, multiprocessors_ * kernel.resident));
  const size_t shared = stages * kernel.stage_bytes + kOtherBytes;
  return launch_prepared(kernel.function[type],
                         {blocks, kernel.threads, shared, stream, kDependent}, args);
}

}  // namespace nvfp4::sm90
