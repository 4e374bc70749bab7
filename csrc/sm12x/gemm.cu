// NVFP4 x NVFP4 on the block-scaled mma.sync of 12.x. Any M and N, and any K % 16.
// plan.h chooses between the TMA kernel and the tiles of the cp.async pipeline in common/tiled/.
#include <archflags/variant.h>

#include "common/matmul.h"
#include "common/tiled/dense.cuh"
#include "sm12x/math.cuh"
#include "sm12x/tma_kernel.cuh"

namespace ARCHFLAGS_NAMESPACE {

Plan plan_of(const Gemm& problem) {
  const int64_t m = problem.a.rows, n = problem.b.rows;
  return make_plan(
      {m, n, problem.a.cols}, [&](const KernelShape& tile) { return tile.count(m, n); },
      suits_tma(problem), problem.splits, problem.device.multiprocessors);
}

size_t workspace_bytes(const Gemm& problem) {
  return plan_of(problem).split.workspace_bytes(problem.a.rows, problem.b.rows);
}

cudaError_t launch(const Gemm& problem) {
  const Plan plan = plan_of(problem);
  const Product product = product_of(problem);
  const auto launch_pipeline = [&](auto math) {
    return launch_slices<decltype(math)>(problem, product, plan.split);
  };
  const cudaError_t error = plan.kernel == kTmaKernel
                                ? launch_tma(problem, product.epilogue, plan.split)
                                : with_math(plan.kernel, launch_pipeline);
  return error ? error : add_slices</*kDependent=*/true>(problem, product, plan.split);
}

const MatmulVariant<Gemm> entry = {rejects_nothing, workspace_bytes, launch};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
