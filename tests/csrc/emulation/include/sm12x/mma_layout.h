// Which lane holds what in the m16n8k64 block-scaled MMA. check_layout.cpp compares every entry
// with CuTe's MMA_Traits. No kernel includes this file, so none can share a mistake with it.
#pragma once

#include "common/format.h"

namespace emulation {

// A lane's values are numbered through its registers in order, from the low bits up.
struct Holder {
  int lane, value;
};

NVFP4_HOST_DEVICE constexpr Holder a_holder(int row, int k) {
  return {row % 8 * 4 + k % 32 / 8, k / 32 * 16 + row / 8 * 8 + k % 8};
}

NVFP4_HOST_DEVICE constexpr Holder b_holder(int column, int k) {
  return {column * 4 + k % 32 / 8, k / 32 * 8 + k % 8};
}

// The PTX manual, "Block Scaling" for mma.sync: thread-id-a picks the lower (0) or the upper (1)
// pair of each quad, and thread-id-b one lane of it. With .scale_vec::4X all four bytes count, and
// both byte-ids must be 0. check_instruction.cu shows that the shipped selectors are these.
NVFP4_HOST_DEVICE constexpr Holder a_scale_holder(int thread_id, int row, int k) {
  return {row % 8 * 4 + 2 * thread_id + row / 8, k / 16};
}

NVFP4_HOST_DEVICE constexpr Holder b_scale_holder(int thread_id, int column, int k) {
  return {column * 4 + thread_id, k / 16};
}

NVFP4_HOST_DEVICE constexpr int sum_row(int lane, int value) { return lane / 4 + value / 2 * 8; }
NVFP4_HOST_DEVICE constexpr int sum_column(int lane, int value) { return lane % 4 * 2 + value % 2; }

}  // namespace emulation
