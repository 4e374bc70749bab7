// grouped_linear on Hopper: the kernel of runs_kernel.cuh, after the weights that have rows are
// packed.
#include <algorithm>

#include "common/matmul.h"
#include "sm90/stack.cuh"

namespace ARCHFLAGS_NAMESPACE {

struct Listing {
  const int32_t* sizes;
  int groups, m, n;
  uint16_t* out;
  StripTable table;
  Run* runs;
  float* scales;
  const float* global_scales[NVFP4_MAX_GROUPS];
};

// The first block lists the runs, and all write zeros in the rows that no run reaches.
__global__ void __launch_bounds__(kTableThreads) list_kernel(const __grid_constant__ Listing list) {
  __shared__ int ends[kTableThreads];
  const int group = threadIdx.x;
  const int size = group < list.groups ? min(max(list.sizes[group], 0), list.m) : 0;
  ends[group] = sum_so_far(size, list.m);
  __syncthreads();
  if (blockIdx.x == 0) {
    const int first = group == 0 ? 0 : ends[group - 1], rows = ends[group] - first;
    list.table.write(first, rows);
    if (group < list.groups) {
      list.runs[group] = {first, rows};
      list.scales[group] = *list.global_scales[group];
    }
  }
  const int64_t reached = int64_t{ends[kTableThreads - 1]} * list.n, all = int64_t{list.m} * list.n;
  for (int64_t i = reached + blockIdx.x * kTableThreads + threadIdx.x; i < all;
       i += gridDim.x * kTableThreads) {
    list.out[i] = 0;
  }
}

Stacked stacked(const GroupedLinear& p) { return {p, static_cast<int>(p.m), p.groups, p.w[0]}; }

const char* rejects(const GroupedLinear& p) { return p.w[0].cols == 0 ? "K is 0" : nullptr; }

const char* defers(const GroupedLinear& p) { return too_small_to_pack(p.m / p.groups); }

size_t workspace_bytes(const GroupedLinear& p) { return stacked(p).arena.used(); }

cudaError_t launch(const GroupedLinear& p) {
  const Stacked plan = stacked(p);
  Listing list = {p.group_sizes,
                  p.groups,
                  plan.shape.rows,
                  static_cast<int>(p.w[0].rows),
                  static_cast<uint16_t*>(p.out),
                  plan.table,
                  plan.runs,
                  plan.scales};
  for (int g = 0; g < p.groups; ++g) list.global_scales[g] = p.w[g].global_scale;
  const dim3 blocks(
      std::min<int64_t>(ceil_div(p.m * list.n, kTableThreads), p.device.multiprocessors));
  if (const cudaError_t error =
          launch_kernel(list_kernel, {blocks, kTableThreads, 0, p.stream}, list))
    return error;
  Finish finish = {plan.scales, p.out, p.dtype};
  finish.bias = p.bias;
  return plan.multiply(p.x, p.dtype, p.w, finish, p.stream);
}

const MatmulVariant<GroupedLinear> entry = {rejects, workspace_bytes, launch, nullptr, defers};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
