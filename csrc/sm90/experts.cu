// experts on Hopper: two launches of the kernel of runs_kernel.cuh, on packed weights.
#include "common/experts/exact.cuh"
#include "sm90/runs.h"

namespace ARCHFLAGS_NAMESPACE {

using Layer = ExactLayer<nvfp4::sm90::RunProducts>;

const char* rejects(const Experts& p) {
  return p.is_packed() ? nullptr : "it reads only packed weights, and a 16-bit input";
}

size_t workspace_bytes(const Experts& p) { return Layer(p).workspace_bytes(); }
cudaError_t launch(const Experts& p) { return Layer(p).launch(); }

const MatmulVariant<Experts> entry = {rejects, workspace_bytes, launch};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
