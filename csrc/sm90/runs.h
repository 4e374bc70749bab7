// Products over runs on Hopper, as common/experts/exact.cuh describes them. The kernel takes long
// to compile, so runs.cu holds it once, for the three ops that use it.
#pragma once

#include <cuda_runtime_api.h>

#include "common/device.h"
#include "common/runs/product.cuh"

namespace nvfp4::sm90 {

class RunProducts {
 public:
  static constexpr bool kDependent = true;
  static constexpr int kMostSlices = 4;

  RunProducts(const Device& device, const RunShape& shape);

  int height() const;
  int granule() const;
  bool gathers() const;
  int slices(int n, int k) const;

  // The weights are packed, and `type` is that of x.
  cudaError_t launch(const RunProduct& product, nvfp4_dtype type, cudaStream_t stream) const;

 private:
  int multiprocessors_;
  RunShape shape_;
  int kernel_;
};

}  // namespace nvfp4::sm90
