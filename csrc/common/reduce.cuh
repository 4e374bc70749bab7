// The second half of split-K: add the slices' fp32 partial sums, [slices, m, n], and apply the
// epilogue. One thread adds one output's slices in their order, so every run gives the same bits.
#pragma once

#include <archflags/variant.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "common/dependent_launch.cuh"
#include "common/epilogue.cuh"
#include "common/format.h"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kReduceThreads = 256;

// `kWidth` adjacent outputs to a thread; it divides n.
template <int kWidth, bool kDependent>
__global__ void __launch_bounds__(kReduceThreads)
    reduce_kernel(const float* partials, int slices, int64_t outputs, int n, Epilogue epilogue) {
  struct alignas(4 * kWidth) Sums {
    float at[kWidth];
  };
  __builtin_assume(slices > 1);  // or up to half of the code is for no slices
  if constexpr (kDependent) nvfp4::wait_for_previous_kernel();
  const float scale = epilogue.scale();
  const int64_t stride = int64_t{gridDim.x} * kReduceThreads * kWidth;
  for (int64_t i = (int64_t{blockIdx.x} * kReduceThreads + threadIdx.x) * kWidth; i < outputs;
       i += stride) {
    Sums sums = {};
#pragma unroll 8
    for (int slice = 0; slice < slices; ++slice) {
      const Sums part = *reinterpret_cast<const Sums*>(partials + slice * outputs + i);
      for (int j = 0; j < kWidth; ++j) sums.at[j] += part.at[j];
    }
    const int64_t column = epilogue.bias == nullptr ? 0 : i % n;
    for (int j = 0; j < kWidth; ++j) {
      sums.at[j] = fmaf(sums.at[j], scale, epilogue.bias_at(column + j));
    }
    if constexpr (kWidth == 4) {
      static_cast<uint2*>(epilogue.out)[i / 4] = {epilogue.round(sums.at[0], sums.at[1]),
                                                  epilogue.round(sums.at[2], sums.at[3])};
    } else {
      epilogue.store(i, sums.at[0]);
    }
  }
}

template <bool kDependent = false>
cudaError_t reduce_slices(const float* partials, int slices, int64_t m, int64_t n,
                          const Epilogue& epilogue, cudaStream_t stream) {
  constexpr int64_t kMaxBlocks = 1 << 16;
  const int width = n % 4 == 0 ? 4 : 1;
  const unsigned blocks = std::min(nvfp4::ceil_div(m * n, kReduceThreads * width), kMaxBlocks);
  return nvfp4::launch_kernel(
      width == 4 ? reduce_kernel<4, kDependent> : reduce_kernel<1, kDependent>,
      {blocks, kReduceThreads, 0, stream, kDependent}, partials, slices, m * n, static_cast<int>(n),
      epilogue);
}

}  // namespace ARCHFLAGS_NAMESPACE
