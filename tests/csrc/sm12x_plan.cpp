// The sm12x plan, for test_sm12x_plan.py.
#include "sm12x/plan.h"

using namespace nvfp4::sm12x;

// Writes the tile's rows and columns, whether TMA loads it, and the slices.
extern "C" void plan(const Extents* size, bool allow_tma, int splits, int multiprocessors,
                     int* out) {
  const auto count = [&](const KernelShape& tile) { return tile.count(size->m, size->n); };
  const Plan plan = make_plan(*size, count, allow_tma, splits, multiprocessors);
  const KernelShape& tile = kKernels[plan.kernel];
  for (int value : {tile.m, tile.n, int{plan.kernel == kTmaKernel}, plan.split.count})
    *out++ = value;
}
