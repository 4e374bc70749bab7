// experts by exact decoding, for 8.0 and up: with the arithmetic of linear.cu for a 16-bit input,
// and with that of gemm.cu for a quantized one. Any sizes that are multiples of 16.
#include <archflags/variant.h>

#include "common/experts/exact.cuh"
#include "common/tiled/runs.cuh"
#include "portable/matmul_math.cuh"
#include "quantize/experts.cuh"

namespace ARCHFLAGS_NAMESPACE {

template <class Format>
using ExactRuns = TiledRuns<LinearMath<Tile<16, 32, 256, 1, 1, 4, 3>, Format>,
                            LinearMath<Tile<64, 128, 128, 1, 2, 2, 3>, Format>,
                            LinearMath<Tile<128, 128, 64, 2, 2, 1, 2>, Format>>;
using QuantizedRuns =
    TiledRuns<GemmMath<Tile<16, 32, 256, 1, 1, 4, 4>>, GemmMath<Tile<64, 128, 128, 2, 2, 1, 3>>>;

template <class Body>
auto with_layer(const Experts& p, const Body& body) {
  if (p.quantize_input) return body(QuantizedLayer<QuantizedRuns>(p));
  if (p.dtype == NVFP4_BF16) return body(ExactLayer<ExactRuns<Bf16>>(p));
  return body(ExactLayer<ExactRuns<Fp16>>(p));
}

const char* rejects(const Experts& p) {
  return p.is_packed() ? "the weights are packed for another variant" : nullptr;
}

size_t workspace_bytes(const Experts& p) {
  return with_layer(p, [](const auto& layer) { return layer.workspace_bytes(); });
}

cudaError_t launch(const Experts& p) {
  return with_layer(p, [](const auto& layer) { return layer.launch(); });
}

const MatmulVariant<Experts> entry = {rejects, workspace_bytes, launch};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
