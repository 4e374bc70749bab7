// grouped_gemm on Hopper: as in gemm.cu, `a` is decoded to bf16 and `b` packed, and then all groups
// are the runs of one launch of runs_kernel.cuh. So those with an output must agree in N and K.
#include <algorithm>
#include <cstdint>

#include "common/matmul.h"
#include "sm90/expand.cuh"
#include "sm90/stack.cuh"

namespace ARCHFLAGS_NAMESPACE {

struct Listing {
  int groups, n;
  StripTable table;
  Run* runs;
  float* scales;
  void** out_of_group;
  int rows[NVFP4_MAX_GROUPS];
  const float* global_scales[NVFP4_MAX_GROUPS][2];
  uint16_t* out[NVFP4_MAX_GROUPS];
};

__global__ void __launch_bounds__(kTableThreads) list_kernel(const __grid_constant__ Listing list) {
  const int group = threadIdx.x, rows = list.rows[group];
  const int first = sum_so_far(rows, INT32_MAX) - rows;
  list.table.write(first, rows);
  if (group < list.groups) list.runs[group] = {first, rows};
  if (rows == 0) return;
  list.scales[group] = *list.global_scales[group][0] * *list.global_scales[group][1];
  list.out_of_group[group] = list.out[group] - int64_t{first} * list.n;
}

// blockIdx.y is the group.
__global__ void __launch_bounds__(kExpandThreads)
    expand_members_kernel(const __grid_constant__ Members members, const Run* runs, uint16_t* x) {
  const Run run = runs[blockIdx.y];
  if (run.rows == 0) return;
  expand_share(members[blockIdx.y], reinterpret_cast<uint4*>(x + run.first * members.cols));
}

// Of the groups that have an output.
struct Survey {
  explicit Survey(const GroupedGemm& p) {
    for (int g = 0; g < p.groups; ++g) {
      if (rows_of(p, g) == 0) continue;
      if (w == nullptr) w = &p.b[g];
      alike &= p.b[g].rows == w->rows && p.b[g].cols == w->cols;
      rows += p.a[g].rows;
      longest = std::max(longest, p.a[g].rows);
      ++groups;
    }
  }

  static int rows_of(const GroupedGemm& p, int g) { return p.b[g].rows > 0 ? p.a[g].rows : 0; }

  const nvfp4_tensor* w = nullptr;
  bool alike = true;
  int64_t rows = 0, longest = 0, groups = 0;
};

struct GemmPlan : Stacked {
  GemmPlan(const GroupedGemm& p, const Survey& survey)
      : Stacked(p, survey.rows, p.groups, *survey.w),
        x(arena.take<uint16_t>(survey.rows * stack.cols)),
        out_of_group(arena.take<void*>(p.groups)) {}

  uint16_t* x;
  void** out_of_group;
};

const char* rejects(const GroupedGemm& p) {
  const Survey survey(p);
  if (!survey.alike) return "the groups differ in N or K";
  return survey.rows > INT32_MAX - kTableThreads ? "the groups have 2^31 rows in all" : nullptr;
}

const char* defers(const GroupedGemm& p) {
  const Survey survey(p);
  return too_small_to_pack(survey.rows / survey.groups);
}

size_t workspace_bytes(const GroupedGemm& p) { return GemmPlan(p, Survey(p)).arena.used(); }

cudaError_t launch(const GroupedGemm& p) {
  const Survey survey(p);
  const GemmPlan plan(p, survey);
  Listing list = {p.groups,    static_cast<int>(plan.stack.rows),
                  plan.table,  plan.runs,
                  plan.scales, plan.out_of_group};
  for (int g = 0; g < p.groups; ++g) {
    list.rows[g] = Survey::rows_of(p, g);
    list.global_scales[g][0] = p.a[g].global_scale;
    list.global_scales[g][1] = p.b[g].global_scale;
    list.out[g] = static_cast<uint16_t*>(p.out[g]);
  }
  if (const cudaError_t error = launch_kernel(list_kernel, {1, kTableThreads, 0, p.stream}, list))
    return error;
  const Grid grid = {dim3(expand_blocks(survey.longest, plan.stack.cols), p.groups), kExpandThreads,
                     0, p.stream};
  const Members a(p.a, p.groups, plan.stack.cols);
  const Run* runs = plan.runs;
  if (const cudaError_t error = launch_kernel(expand_members_kernel, grid, a, runs, plan.x))
    return error;
  Finish finish = {plan.scales, nullptr, p.dtype};
  finish.out_of_group = plan.out_of_group;
  return plan.multiply(plan.x, NVFP4_BF16, p.b, finish, p.stream);
}

const MatmulVariant<GroupedGemm> entry = {rejects, workspace_bytes, launch, nullptr, defers};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
