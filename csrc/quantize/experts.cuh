// The layer with NVFP4 activations: route, quantize, multiply, activate and quantize, multiply,
// combine. Every row has its own global scale, which no FP4 product can apply. So the products
// leave their raw sums in bf16, and the kernel after each applies the scales.
//
// A variant supplies its products as a class, made from the device and the RunShape, with
//   kDependent               whether its GPUs all have dependent launch
//   kLayout                  of the scales of x
//   height(), granule()      of its strips
//   workspace_bytes()
//   launch(product, x_scales, runs, call)
#pragma once

#include <archflags/variant.h>

#include <algorithm>

#include "common/experts/combine.cuh"
#include "common/runs/product.cuh"
#include "quantize/expert_rows.cuh"

namespace ARCHFLAGS_NAMESPACE {

// The second product reuses the first one's arrays, except for the factors.
template <class Products>
class QuantizedLayer {
 public:
  explicit QuantizedLayer(const Experts& p)
      : p_(p),
        products_(p.device, Routing::run_shape(p)),
        arena_(p.workspace),
        routing_(arena_, p, products_.height(), products_.granule()),
        codes_(arena_.take<uint2>(p.pairs() * most_blocks())),
        scales_(arena_.take<uint8_t>(scale_rows() * most_blocks())),
        factors_(arena_.take<float>(int64_t{2} * p.pairs())),
        sums_(arena_.take<uint16_t>(int64_t{p.pairs()} * std::max(p.gate_up_rows(), p.hidden()))),
        scratch_(arena_.take<uint8_t>(products_.workspace_bytes())) {}

  size_t workspace_bytes() const { return arena_.used(); }

  cudaError_t launch() const {
    float* const last_factors = factors_ + p_.pairs();
    const float* stored = p_.input_scales;
    const auto as = p_.input_scales_divide ? Calibration::kDivisor : Calibration::kGlobalScale;
    const Tokens tokens = {static_cast<const uint4*>(p_.x), p_.top, p_.hidden(), p_.dtype};
    const Activations activations = {reinterpret_cast<const uint4*>(sums_),
                                     factors_,
                                     p_.gate_up.global_scale,
                                     p_.gate_up_rows(),
                                     p_.activation,
                                     p_.gated != 0};
    cudaError_t error = route<kDependent>(routing_, p_.stream);
    if (!error)
      error = quantize(tokens, {codes_, scales_, factors_, p_.hidden() / kBlock, stored, as});
    if (!error) error = multiply(p_.gate_up, p_.gate_up_rows(), 0);
    if (!error) {
      error = quantize(activations, {codes_, scales_, last_factors, p_.inner() / kBlock,
                                     stored ? stored + 1 : nullptr, as, p_.down.global_scale});
    }
    if (!error) error = multiply(p_.down, p_.hidden(), 1);
    const Addends raw = {sums_, NVFP4_BF16, 1, last_factors};
    if (!error) error = combine<kDependent, 1, /*kRaw=*/true>(p_, routing_, raw);
    return error;
  }

 private:
  static constexpr bool kDependent = Products::kDependent;

  int64_t most_blocks() const { return std::max(p_.hidden(), p_.inner()) / kBlock; }

  int64_t scale_rows() const {
    const bool swizzled = Products::kLayout == NVFP4_LAYOUT_SWIZZLED;
    return swizzled ? swizzled_run_row(p_.pairs(), p_.experts) : p_.pairs();
  }

  template <class Source>
  cudaError_t quantize(const Source& source, const QuantizedRows& rows) const {
    return launch_kernel(quantize_expert_rows<Source, Products::kLayout, kDependent>,
                         {dim3(p_.pairs()), kRowThreads, 0, p_.stream, kDependent}, source,
                         routing_, rows);
  }

  cudaError_t multiply(const nvfp4_tensor& w, int n, int ticket) const {
    MatmulLaunch call = p_;
    call.workspace = scratch_;
    const RunProduct product = {
        codes_, p_.pairs(), w, n, routing_.table, ticket, {nullptr, sums_, NVFP4_BF16}};
    return products_.launch(product, scales_, routing_.runs, call);
  }

  const Experts& p_;
  const Products products_;
  Arena arena_;
  Routing routing_;
  uint2* const codes_;
  uint8_t* const scales_;
  float* const factors_;
  uint16_t* const sums_;
  uint8_t* const scratch_;
};

}  // namespace ARCHFLAGS_NAMESPACE
