// grouped_gemm:sm100. All groups' products in one launch of CUTLASS's grouped block-scaled
// collective, with tiles of 128 x 128 x 256, after a small kernel has described them to it.
// Limits, for each group that has a product: those of gemm:sm100 (rules.h).
#include <archflags/variant.h>

#include <algorithm>
#include <vector>

#include "common/dependent_launch.cuh"
#include "sm100/grouped_arguments.h"
#include "sm100/launch.cuh"
#include "sm100/rules.h"
#include "sm100/runs.h"
#include "sm100/scales.cuh"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4::sm100;
using Plan = GroupedPlan<GroupedTile::Kernel>;

constexpr int kBatchGroups = 128;

struct Batch {
  Group groups[kBatchGroups];
};
static_assert(sizeof(Batch) + sizeof(GroupArrays) < 32000, "a kernel's parameters are limited");

// One thread for each group of the batch.
__global__ void describe_groups(const __grid_constant__ Batch batch, GroupArrays arrays,
                                int first) {
  describe(arrays, first + threadIdx.x, batch.groups[threadIdx.x]);
}

// One thread for each run. CUTLASS passes over a group with no rows.
__global__ void __launch_bounds__(NVFP4_MAX_GROUPS)
    describe_runs(const RawProduct p, GroupArrays arrays) {
  const int group = threadIdx.x, k = p.w.cols;
  const Run run = p.runs[group];
  const nvfp4_tensor w = member_of_stack(p.w, p.n, group);
  const uint8_t* x_scales = p.x_scales + swizzled_run_row(run.first, group) * (k / kBlock);
  describe(arrays, group,
           {p.x + int64_t{run.first} * (k / 2), x_scales, w.data, w.scales, nullptr, nullptr,
            p.out + int64_t{run.first} * p.n, run.rows, p.n, k});
}

cudaError_t send_groups(const Plan& plan, cudaStream_t stream) {
  const int groups = static_cast<int>(plan.groups.size());
  for (int first = 0; first < groups; first += kBatchGroups) {
    const unsigned count = std::min(kBatchGroups, groups - first);
    Batch batch{};
    std::copy_n(&plan.groups[first], count, batch.groups);
    const cudaError_t error =
        launch_kernel(describe_groups, {1, count, 0, stream}, batch, plan.arrays, first);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

// With K = 0, CUTLASS would store an accumulator that no MMA wrote.
cudaError_t zero_empty_sums(const nvfp4::GroupedGemm& problem) {
  for (int i = 0; i < problem.groups; ++i) {
    const size_t bytes = problem.a[i].rows * problem.b[i].rows * sizeof(OutputBits);
    if (bytes == 0 || has_product(problem, i)) continue;
    const cudaError_t error = cudaMemsetAsync(problem.out[i], 0, bytes, problem.stream);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

// The problem with scales that CUTLASS can read, and with the rest of the workspace.
struct Mended {
  explicit Mended(const nvfp4::GroupedGemm& given)
      : a(given.a, given.a + given.groups),
        b(given.b, given.b + given.groups),
        copies(given.workspace),
        problem(given) {
    for (int i = 0; i < given.groups; ++i) {
      if (!has_product(given, i)) continue;
      copies.mend(a[i]);
      copies.mend(b[i]);
    }
    problem.a = a.data();
    problem.b = b.data();
    problem.workspace = copies.end();
  }
  Mended(const Mended&) = delete;

  std::vector<nvfp4_tensor> a, b;
  ScaleCopies copies;
  nvfp4::GroupedGemm problem;
};

size_t workspace_bytes(const nvfp4::GroupedGemm& problem) {
  const Mended mended(problem);
  return mended.copies.bytes() + Plan(mended.problem).workspace_bytes;
}

cudaError_t launch(const nvfp4::GroupedGemm& problem) {
  const Mended mended(problem);
  const Plan plan(mended.problem);
  if (const cudaError_t error = zero_empty_sums(problem)) return error;
  if (plan.groups.empty()) return cudaSuccess;
  if (const cudaError_t error = mended.copies.launch(problem)) return error;
  if (const cudaError_t error = send_groups(plan, problem.stream)) return error;
  return launch_tile<GroupedTile>(plan.arguments, plan.cutlass_workspace, problem.stream);
}

const nvfp4::MatmulVariant<nvfp4::GroupedGemm> entry = {rejects_grouped_gemm, workspace_bytes,
                                                        launch};

}  // namespace ARCHFLAGS_NAMESPACE

namespace nvfp4::sm100 {

using namespace ARCHFLAGS_NAMESPACE;

size_t runs_workspace_bytes(const Device& device, int groups) {
  return Plan(device, nullptr, groups).workspace_bytes;
}

cudaError_t multiply_runs(const RawProduct& product, const MatmulLaunch& call) {
  const Plan plan(call.device, call.workspace, product.groups);
  const Grid grid = {1, static_cast<unsigned>(product.groups), 0, call.stream};
  const cudaError_t error = launch_kernel(describe_runs, grid, product, plan.arrays);
  return error ? error
               : launch_tile<GroupedTile>(plan.arguments, plan.cutlass_workspace, call.stream);
}

}  // namespace nvfp4::sm100

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
