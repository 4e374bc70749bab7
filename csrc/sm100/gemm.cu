// gemm:sm100. NVFP4 x NVFP4 on tcgen05, through CUTLASS's block-scaled collective.
// Tiles: 128 x 128 x 256 on one SM for small M, and 256 x 256 x 256 on a pair of SMs.
// Limits: K % 32 == 0, N % 8 == 0, no split-K (rules.h).
#include <archflags/variant.h>

#include "sm100/dense_arguments.h"
#include "sm100/launch.cuh"
#include "sm100/rules.h"
#include "sm100/scales.cuh"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4::sm100;

ScaleCopies mend_scales(nvfp4::Gemm& problem) {
  ScaleCopies copies(problem.workspace);
  copies.mend(problem.a);
  copies.mend(problem.b);
  return copies;
}

// The hardware hands out the tiles (cluster launch control), so there is no counter to keep.
size_t workspace_bytes(const nvfp4::Gemm& given) {
  nvfp4::Gemm problem = given;
  return mend_scales(problem).bytes();
}

template <class Tile>
cudaError_t launch_with(const nvfp4::Gemm& problem) {
  return launch_tile<Tile>(dense_arguments<typename Tile::Kernel>(problem), nullptr,
                           problem.stream);
}

cudaError_t launch(const nvfp4::Gemm& given) {
  nvfp4::Gemm problem = given;
  if (const cudaError_t error = mend_scales(problem).launch(problem)) return error;
  return wants_large_tile(problem) ? launch_with<LargeTile>(problem)
                                   : launch_with<SmallTile>(problem);
}

const nvfp4::MatmulVariant<nvfp4::Gemm> entry = {rejects_gemm, workspace_bytes, launch};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
