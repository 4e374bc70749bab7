// What the grouped ops share on Hopper. Their weights are separate and not packed, so each call
// first packs them into one stack in the workspace. That pays only for groups of many rows.
#pragma once

#include "common/arena.h"
#include "common/dependent_launch.cuh"
#include "common/matmul.h"
#include "sm90/repack.cuh"
#include "sm90/runs.h"

namespace ARCHFLAGS_NAMESPACE {

// A matrix for each group, all with the same columns, as a kernel's parameter.
struct Members {
  Members(const nvfp4_tensor* tensors, int count, int64_t cols) : cols(cols) {
    for (int i = 0; i < count; ++i) {
      const nvfp4_tensor& t = tensors[i];
      at[i] = {t.data, t.scales, static_cast<int>(t.rows), t.layout};
    }
  }

  __device__ __forceinline__ nvfp4_tensor operator[](int i) const {
    return {at[i].data, at[i].scales, nullptr, at[i].rows, cols, at[i].layout};
  }

  int64_t cols;
  struct {
    uint8_t *data, *scales;
    int rows, layout;
  } at[NVFP4_MAX_GROUPS];
};

// blockIdx.y is the group.
__global__ void __launch_bounds__(kRepackThreads)
    pack_members_kernel(const __grid_constant__ Members members, const Run* runs, uint8_t* stack) {
  if (runs[blockIdx.y].rows == 0) return;
  const nvfp4_tensor w = members[blockIdx.y];
  pack_share(w, stack + packed_bytes(w.rows, w.cols) * blockIdx.y);
}

// The workspace of a grouped product whose weights are like `w`. A first kernel of the op's own
// writes `table`, `runs` and `scales`.
struct Stacked {
  Stacked(const MatmulLaunch& call, int rows, int groups, const nvfp4_tensor& w)
      : shape{rows, groups, rows},
        products(call.device, shape),
        arena(call.workspace),
        table(arena, shape, products.height(), products.granule()),
        runs(arena.take<Run>(groups)),
        scales(arena.take<float>(groups)),
        stack{arena.take<uint8_t>(groups * packed_bytes(w.rows, w.cols)), nullptr, scales, w.rows,
              w.cols} {}

  cudaError_t multiply(const void* x, nvfp4_dtype type, const nvfp4_tensor* weights,
                       const Finish& finish, cudaStream_t stream) const {
    const Grid grid = {dim3(repack_blocks(stack), shape.groups), kRepackThreads, 0, stream};
    const Members members(weights, shape.groups, stack.cols);
    const Run* filled = runs;
    if (const cudaError_t error =
            launch_kernel(pack_members_kernel, grid, members, filled, stack.data))
      return error;
    return products.launch({x, shape.rows, stack, static_cast<int>(stack.rows), table, 0, finish},
                           type, stream);
  }

  RunShape shape;
  RunProducts products;
  Arena arena;
  StripTable table;
  Run* runs;
  float* scales;
  nvfp4_tensor stack;  // `rows` are those of one group
};

}  // namespace ARCHFLAGS_NAMESPACE
