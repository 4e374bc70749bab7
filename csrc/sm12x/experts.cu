// experts with a quantized input, on the three lowest cp.async tiles of gemm.cu. Any sizes that are
// multiples of 16.
#include <archflags/variant.h>

#include "common/tiled/runs.cuh"
#include "quantize/experts.cuh"
#include "sm12x/math.cuh"

namespace ARCHFLAGS_NAMESPACE {

using Layer = QuantizedLayer<
    TiledRuns<BlockScaledMath<TileAt<0>>, BlockScaledMath<TileAt<1>>, BlockScaledMath<TileAt<2>>>>;

const char* rejects(const Experts& p) {
  return p.quantize_input ? nullptr : "FP4 tensor cores need a quantized input";
}

size_t workspace_bytes(const Experts& p) { return Layer(p).workspace_bytes(); }
cudaError_t launch(const Experts& p) { return Layer(p).launch(); }

const MatmulVariant<Experts> entry = {rejects, workspace_bytes, launch};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
