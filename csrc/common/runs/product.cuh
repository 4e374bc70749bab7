// One product over runs: out[row] = finish(x[row] @ w[group of the row].T).
#pragma once

#include <cstdint>

#include "archflags_nvfp4/experts.h"
#include "common/runs/activation.cuh"
#include "common/runs/table.cuh"

namespace nvfp4 {

// What becomes of the sums. With a gate, columns 2i and 2i + 1 make column i of the output.
struct Finish {
  const float* scales;  // for each group, or for each group's gate and up
  void* out;
  nvfp4_dtype dtype;
  int activation = kNoActivation;
  bool gated = false;
  const void* bias = nullptr;           // [groups, n]
  void* const* out_of_group = nullptr;  // in place of `out`, as if each had all the rows
};

struct RunProduct {
  const void* x;
  int rows;
  nvfp4_tensor w;  // a stack
  int n;           // of one group
  StripTable table;
  int ticket;  // which of the table's
  Finish finish;
  int slices = 1;  // of K. If there are several, `out` gets their fp32 sums, [slices, rows, n].
  const int32_t* sources = nullptr;  // the row of x for each row of the product, if they differ
  bool one_row = false;              // x is a single row, and the table's strips are lone rows

  NVFP4_HOST_DEVICE int padded_n() const { return round_up(n, NVFP4_EXPERT_ROWS); }
};

}  // namespace nvfp4
