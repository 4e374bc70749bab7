// The layer with 16-bit activations: route, multiply and activate, multiply, combine.
//
// A variant supplies its products as a class, made from the device and the RunShape, with
//   kDependent               whether its GPUs all have dependent launch
//   height(), granule()      of its strips
//   gathers()                whether it reads x through `sources`
//   slices(n, k)             how many slices of K pay, up to kMostSlices
//   launch(product, dtype, stream)
#pragma once

#include <archflags/variant.h>

#include <algorithm>

#include "common/experts/combine.cuh"
#include "common/experts/gather.cuh"
#include "common/experts/route.cuh"
#include "common/runs/product.cuh"

namespace ARCHFLAGS_NAMESPACE {

template <class Products>
class ExactLayer {
 public:
  explicit ExactLayer(const Experts& p)
      : p_(p),
        products_(p.device, Routing::run_shape(p)),
        arena_(p.workspace),
        routing_(arena_, p, products_.height(), products_.granule()),
        slices_(products_.slices(p.hidden(), p.inner())),
        activated_(arena_.take<uint16_t>(int64_t{p.pairs()} * p.inner())),
        wide_(arena_.take<uint16_t>(int64_t{p.pairs()} * p.hidden() *
                                    (slices_ > 1 ? 2 * slices_ : 1))) {
    if (p.tokens == 1) routing_.skip();
  }

  size_t workspace_bytes() const { return arena_.used(); }

  cudaError_t launch() const {
    const auto dtype = static_cast<nvfp4_dtype>(p_.dtype);
    const bool sorts = p_.tokens > 1, copies = sorts && !products_.gathers();
    const Finish activate = {p_.gate_up.global_scale, activated_, dtype, p_.activation,
                             p_.gated != 0};
    RunProduct first = {copies ? wide_ : p_.x, p_.pairs(), p_.gate_up, p_.gate_up_rows(),
                        routing_.table,        0,          activate};
    first.sources = sorts && !copies ? routing_.tokens : nullptr;
    first.one_row = !sorts;
    const Finish scale = {p_.down.global_scale, wide_, dtype};
    const RunProduct second = {activated_,     p_.pairs(), p_.down, p_.hidden(),
                               routing_.table, 1,          scale,   slices_};

    constexpr bool kDependent = Products::kDependent;
    cudaError_t error = sorts ? route<kDependent>(routing_, p_.stream) : cudaSuccess;
    if (!error && copies) error = gather<kDependent>(p_, routing_, wide_);
    if (!error) error = products_.launch(first, dtype, p_.stream);
    if (!error) error = products_.launch(second, dtype, p_.stream);
    if (!error)
      error = combine<kDependent, Products::kMostSlices>(p_, routing_,
                                                         {wide_, dtype, slices_, nullptr});
    return error;
  }

 private:
  const Experts& p_;
  const Products products_;
  Arena arena_;
  Routing routing_;
  const int slices_;
  uint16_t* const activated_;
  uint16_t* const wide_;  // the gathered input, and later the second product's output
};

}  // namespace ARCHFLAGS_NAMESPACE
