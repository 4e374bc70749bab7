// Where one group's part of an NVFP4 operand lies, when all groups share an array.
#pragma once

#include <cstdint>

#include "archflags_nvfp4/experts.h"
#include "common/format.h"
#include "common/runs/table.cuh"

namespace nvfp4 {

// One weight of `n` rows, from a stack that is not packed. Its global scale is left out.
NVFP4_HOST_DEVICE nvfp4_tensor member_of_stack(const nvfp4_tensor& stack, int n, int group) {
  const uint32_t row = group * round_up(n, NVFP4_EXPERT_ROWS), blocks = stack.cols / kBlock;
  nvfp4_tensor member = stack;
  member.data += int64_t{row} * blocks * (kBlock / 2);
  member.scales += scale_offset(stack.layout, row, 0, blocks);
  member.global_scale = nullptr;
  member.rows = n;
  return member;
}

// The swizzled scales of a run must start a tile. Leaving room for one more tile to each group
// before it does so without a sum over their sizes.
NVFP4_HOST_DEVICE constexpr int64_t swizzled_run_row(int first_row, int group) {
  return int64_t{first_row / kSwizzleRows + group} * kSwizzleRows;
}

}  // namespace nvfp4
