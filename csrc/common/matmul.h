// The problems that the matmul variants solve. The API has checked them, and none is empty.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "archflags_nvfp4/base.h"
#include "common/device.h"

namespace nvfp4 {

// What every matmul has besides its operands.
struct MatmulLaunch {
  Device device;
  cudaStream_t stream;
  void* workspace;  // at least the variant's workspace_bytes(), aligned to 256, with any content
  int splits;       // slices of K that the caller asks for, or 0 to let the variant choose
};

// out[m, n] = a[m, k] @ b[n, k].T + bias[n]. `out` is contiguous; `bias` has its dtype or is null.
struct Gemm : MatmulLaunch {
  nvfp4_tensor a, b;
  const void* bias;
  void* out;
  nvfp4_dtype dtype;
};

// out[m, n] = x[m, k] @ w[n, k].T + bias[n]. `x`, `bias` and `out` have `dtype`, and `x` and `out`
// are contiguous and aligned to 16 bytes. Only here can a weight be NVFP4_LAYOUT_PACKED.
struct Linear : MatmulLaunch {
  const void* x;
  int64_t m;
  nvfp4_tensor w;
  const void* bias;
  void* out;
  nvfp4_dtype dtype;
};

// One independent product per group. Groups may differ in m, n and k, and any of those may be 0.
struct GroupedGemm : MatmulLaunch {
  int groups;
  const nvfp4_tensor* a;  // host arrays, one element per group
  const nvfp4_tensor* b;
  void* const* out;
  nvfp4_dtype dtype;
};

// Consecutive runs of x's rows, each times its own weight. All weights have one shape and layout,
// and k may be 0. `group_sizes` is device memory that nobody has checked.
struct GroupedLinear : MatmulLaunch {
  const void* x;
  int64_t m;
  int groups;
  const nvfp4_tensor* w;  // a host array
  const int32_t* group_sizes;
  const void* bias;  // [groups, n], or null
  void* out;
  nvfp4_dtype dtype;
};

// A private weight layout, which spares a variant of `linear` rearranging its weight in every call.
struct Packing {
  using Move = cudaError_t (*)(const nvfp4_tensor& plain, uint8_t* packed, cudaStream_t);

  int64_t (*bytes)(int64_t rows, int64_t cols);
  Move pack;
  Move unpack;
};

// What a matmul variant exports to the dispatch table. `rejects` and `defers` are also asked about
// GPUs that are not there, so they read neither the device nor the stream.
template <class Problem>
struct MatmulVariant {
  const char* (*rejects)(const Problem&);  // why it cannot take the problem, or null
  size_t (*workspace_bytes)(const Problem&);
  cudaError_t (*launch)(const Problem&);
  const Packing* packing = nullptr;
  // Why it would rather leave a problem that it can take to a later variant, or null. It still gets
  // the problem if no other takes it.
  const char* (*defers)(const Problem&) = nullptr;
};

}  // namespace nvfp4
