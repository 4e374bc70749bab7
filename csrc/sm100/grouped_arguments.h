// All that CUTLASS is told about a grouped product. The launch and the host checks both call this.
//
// CUTLASS reads each group's shape, pointers and strides from arrays in device memory. The library
// never copies from the host, so the groups travel as the parameters of a small kernel, which calls
// `describe` to fill those arrays in the workspace.
#pragma once

#include <vector>

#include "common/matmul.h"
#include "sm100/kernels.h"
#include "sm100/rules.h"

namespace nvfp4::sm100 {

struct Group {
  const uint8_t *a, *a_scales, *b, *b_scales;
  const float *a_global_scale, *b_global_scale;
  void* out;
  int m, n, k;
};

// One element per group in each array.
struct GroupArrays {
  Shape3* shape;
  const Code **a, **b;
  GroupStride *a_stride, *b_stride, *out_stride;
  const Scale **a_scales, **b_scales;
  ScaleLayout *a_layout, *b_layout;
  const float **a_global_scale, **b_global_scale;
  OutputBits** out;
};

NVFP4_HOST_DEVICE void describe(const GroupArrays& arrays, int i, const Group& group) {
  arrays.shape[i] = Shape3{group.m, group.n, group.k};
  arrays.a[i] = reinterpret_cast<const Code*>(group.a);
  arrays.b[i] = reinterpret_cast<const Code*>(group.b);
  arrays.a_stride[i] = GroupStride{group.k, {}, {}};
  arrays.b_stride[i] = GroupStride{group.k, {}, {}};
  arrays.out_stride[i] = GroupStride{group.n, {}, {}};
  arrays.a_scales[i] = reinterpret_cast<const Scale*>(group.a_scales);
  arrays.b_scales[i] = reinterpret_cast<const Scale*>(group.b_scales);
  arrays.a_layout[i] = scale_layout(group.m, group.k);
  arrays.b_layout[i] = scale_layout(group.n, group.k);
  arrays.a_global_scale[i] = group.a_global_scale;
  arrays.b_global_scale[i] = group.b_global_scale;
  arrays.out[i] = static_cast<OutputBits*>(group.out);
}

// The groups that have a product, and their places in the workspace: our arrays, then CUTLASS's
// tensor maps. Its size is right even when the problem's workspace is null.
template <class Kernel>
class GroupedPlan {
 public:
  explicit GroupedPlan(const GroupedGemm& problem)
      : base_(reinterpret_cast<uintptr_t>(problem.workspace)) {
    for (int i = 0; i < problem.groups; ++i) {
      if (!has_product(problem, i)) continue;
      const nvfp4_tensor &a = problem.a[i], &b = problem.b[i];
      const int m = static_cast<int>(a.rows), n = static_cast<int>(b.rows);
      const int k = static_cast<int>(a.cols);
      groups.push_back({a.data, a.scales, b.data, b.scales, a.global_scale, b.global_scale,
                        problem.out[i], m, n, k});
      host_shapes_.push_back({m, n, k});
    }
    if (groups.empty()) return;
    lay_out(problem.device, groups.size(), host_shapes_.data(), problem.dtype);
    auto& [alpha, finish] = arguments.epilogue.thread;
    alpha.scalar_ptr_arrays[0] = arrays.a_global_scale;
    alpha.scalar_ptr_arrays[1] = arrays.b_global_scale;
  }

  // For `count` groups whose sizes only the device knows. They give bf16, with no global scales.
  GroupedPlan(const Device& device, void* workspace, int count)
      : base_(reinterpret_cast<uintptr_t>(workspace)) {
    lay_out(device, count, nullptr, NVFP4_BF16);
    auto& [alpha, finish] = arguments.epilogue.thread;
    alpha.scalars[0] = alpha.scalars[1] = 1.0f;
  }

  // `arguments` points into this object.
  GroupedPlan(const GroupedPlan&) = delete;
  GroupedPlan& operator=(const GroupedPlan&) = delete;

  std::vector<Group> groups;
  GroupArrays arrays{};
  typename Kernel::Arguments arguments{};
  void* cutlass_workspace = nullptr;
  size_t workspace_bytes = 0;

 private:
  // A tensor map that a kernel rewrites must be aligned to 128 bytes.
  static constexpr size_t kAlignment = 128;

  uintptr_t take(size_t bytes) {
    const uintptr_t address = base_ + workspace_bytes;
    workspace_bytes += round_up(bytes, kAlignment);
    return address;
  }

  template <class... Elements>
  void place(int count, Elements*&... array) {
    ((array = reinterpret_cast<Elements*>(take(count * sizeof(Elements)))), ...);
  }

  void lay_out(const Device& device, int count, const Shape3* host_shapes, nvfp4_dtype dtype) {
    place(count, arrays.shape, arrays.a, arrays.b, arrays.a_stride, arrays.b_stride,
          arrays.out_stride, arrays.a_scales, arrays.b_scales, arrays.a_layout, arrays.b_layout,
          arrays.a_global_scale, arrays.b_global_scale, arrays.out);
    arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
    arguments.problem_shape = {count, arrays.shape, host_shapes};
    arguments.hw_info.device_id = device.ordinal;
    arguments.hw_info.sm_count = device.multiprocessors;

    auto& mainloop = arguments.mainloop;
    mainloop.ptr_A = arrays.a;
    mainloop.dA = arrays.a_stride;
    mainloop.ptr_B = arrays.b;
    mainloop.dB = arrays.b_stride;
    mainloop.ptr_SFA = arrays.a_scales;
    mainloop.layout_SFA = arrays.a_layout;
    mainloop.ptr_SFB = arrays.b_scales;
    mainloop.layout_SFB = arrays.b_layout;

    arguments.epilogue.ptr_D = arrays.out;
    arguments.epilogue.dD = arrays.out_stride;

    auto& [alpha, finish] = arguments.epilogue.thread;
    finish.dtype = dtype;
    cutlass_workspace = reinterpret_cast<void*>(take(Kernel::get_workspace_size(arguments)));
  }

  uintptr_t base_;
  std::vector<Shape3> host_shapes_;
};

}  // namespace nvfp4::sm100
