// experts with a quantized input, on the kernel of grouped_gemm.cu with a group to each expert.
// Limits: both sizes are multiples of 64, so that no scale is padding along K.
#include <archflags/variant.h>

#include "quantize/experts.cuh"
#include "sm100/rules.h"
#include "sm100/runs.h"

namespace ARCHFLAGS_NAMESPACE {

// CUTLASS cuts the runs into tiles itself, and reads no strips.
class GroupedRuns {
 public:
  static constexpr bool kDependent = false;
  static constexpr nvfp4_layout kLayout = NVFP4_LAYOUT_SWIZZLED;

  GroupedRuns(const Device& device, const RunShape& shape)
      : device_(device), groups_(shape.groups) {}

  int height() const { return sm100::kBlockTileRows; }
  int granule() const { return 1; }
  size_t workspace_bytes() const { return sm100::runs_workspace_bytes(device_, groups_); }

  cudaError_t launch(const RunProduct& p, const uint8_t* x_scales, const Run* runs,
                     const MatmulLaunch& call) const {
    return sm100::multiply_runs({runs, groups_, static_cast<const uint8_t*>(p.x), x_scales, p.w,
                                 p.n, static_cast<uint16_t*>(p.finish.out)},
                                call);
  }

 private:
  Device device_;
  int groups_;
};

using Layer = QuantizedLayer<GroupedRuns>;

const char* rejects(const Experts& p) {
  constexpr int kTileK = kSwizzleBlocks * kBlock;
  if (!p.quantize_input) return "FP4 tensor cores need a quantized input";
  if (p.hidden() % kTileK || p.inner() % kTileK) {
    return "the hidden or the inner size is not a multiple of 64";
  }
  // Any one expert may get all the rows.
  const auto rejects_product = [&](int64_t n, int64_t k) {
    const nvfp4_tensor x = {nullptr, nullptr, nullptr, p.pairs(), k},
                       w = {nullptr, nullptr, nullptr, n, k};
    return sm100::rejects_product(x, w, nullptr);
  };
  const char* reason = rejects_product(p.gate_up_rows(), p.hidden());
  return reason ? reason : rejects_product(p.hidden(), p.inner());
}

size_t workspace_bytes(const Experts& p) { return Layer(p).workspace_bytes(); }
cudaError_t launch(const Experts& p) { return Layer(p).launch(); }

const MatmulVariant<Experts> entry = {rejects, workspace_bytes, launch};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
