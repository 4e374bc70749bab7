// The cp.async tiles of gemm.cu, for many products in one launch. One tile serves all groups.
#include <archflags/variant.h>

#include <algorithm>
#include <cmath>

#include "common/matmul.h"
#include "common/tiled/grouped_gemm.cuh"
#include "sm12x/math.cuh"

namespace ARCHFLAGS_NAMESPACE {

Extents extents_of(const GroupedGemm& problem) {
  Extents size = {};
  double weights = 0;
  for (int g = 0; g < problem.groups; ++g) {
    if (problem.a[g].rows == 0) continue;
    size.m = std::max(size.m, problem.a[g].rows);
    size.n += problem.b[g].rows;
    weights += problem.b[g].rows * problem.b[g].cols;
  }
  size.k = std::ceil(weights / size.n);
  return size;
}

cudaError_t launch(const GroupedGemm& problem) {
  const auto count = [&](const KernelShape& tile) {
    int64_t tiles = 0;
    for (int g = 0; g < problem.groups; ++g) {
      tiles += tile.count(problem.a[g].rows, problem.b[g].rows);
    }
    return tiles;
  };
  const Plan plan = make_plan(extents_of(problem), count, /*allow_tma=*/false, /*splits=*/1,
                              problem.device.multiprocessors);
  return with_math(plan.kernel, [&](auto math) { return launch_groups<decltype(math)>(problem); });
}

const MatmulVariant<GroupedGemm> entry = {rejects_nothing, no_workspace, launch};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
