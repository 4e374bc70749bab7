// What the launches of the two dense kernels share: the problem, and a grid of clusters.
#pragma once

#include <cuda_runtime.h>

#include "sm90/tile.cuh"

namespace ARCHFLAGS_NAMESPACE {

struct Product {
  const void* x;
  const uint8_t* w;
  int64_t m, n, k;
  Epilogue epilogue;
  float* partials;  // partials_bytes() of workspace
};

// `blocks` blocks for each slice. The slices of a tile form a cluster if they fit in one.
class Launch {
 public:
  Launch(uint32_t blocks, uint32_t slices, int threads, size_t shared_bytes, cudaStream_t stream) {
    attributes_[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes_[0].val.programmaticStreamSerializationAllowed = 1;
    attributes_[1].id = cudaLaunchAttributeClusterDimension;
    attributes_[1].val.clusterDim = {1, slices, 1};
    config_.gridDim = {blocks, slices};
    config_.blockDim = threads;
    config_.dynamicSmemBytes = shared_bytes;
    config_.stream = stream;
    config_.attrs = attributes_;
    config_.numAttrs = slices > 1 && slices <= kMaxCluster ? 2 : 1;
  }
  Launch(const Launch&) = delete;
  const cudaLaunchConfig_t* config() const { return &config_; }

 private:
  cudaLaunchAttribute attributes_[2] = {};
  cudaLaunchConfig_t config_ = {};
};

}  // namespace ARCHFLAGS_NAMESPACE
