// The problem that the variants of `experts` solve. The API has checked it, and it is not empty.
#pragma once

#include "archflags_nvfp4/experts.h"
#include "common/format.h"
#include "common/matmul.h"

namespace nvfp4 {

static_assert(NVFP4_EXPERT_ROWS == kSwizzleRows, "each expert's scales start a swizzled tile");

struct Experts : MatmulLaunch, nvfp4_experts_args {
  int hidden() const { return static_cast<int>(gate_up.cols); }
  int inner() const { return static_cast<int>(down.cols); }
  int gate_up_rows() const { return gated ? 2 * inner() : inner(); }  // of one expert
  int pairs() const { return static_cast<int>(tokens * top); }        // of a token and an expert
  bool is_packed() const { return gate_up.layout == NVFP4_LAYOUT_PACKED; }
};

}  // namespace nvfp4
