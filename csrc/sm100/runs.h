// Products over runs on CUTLASS's grouped kernel. That takes long to compile, so grouped_gemm.cu
// holds it once, and experts.cu calls these.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/format.h"
#include "common/matmul.h"
#include "common/runs/stack.cuh"

namespace nvfp4::sm100 {

// out[row] = x[row] @ w[group of the row].T in bf16, with no global scale. K % 64 is 0.
struct RawProduct {
  const Run* runs;  // on the device, one for each group
  int groups;
  const uint8_t *x, *x_scales;  // a run's scales start at swizzled_run_row()
  nvfp4_tensor w;               // a stack
  int n;                        // of one group
  uint16_t* out;
};

size_t runs_workspace_bytes(const Device& device, int groups);
cudaError_t multiply_runs(const RawProduct& product, const MatmulLaunch& call);

}  // namespace nvfp4::sm100
