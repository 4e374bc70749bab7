// Gives CUTLASS the only scales that it can read: swizzled, with no NaN past the end of K.
//
// One MMA takes four blocks. Where K ends after two, TMA fills the other codes with zeros, but
// their scales are the layout's padding, which other libraries leave unwritten; and NaN times 0 is
// NaN. Such scales, and row-major ones, are copied to the workspace. All others stay where they
// are.
#pragma once

#include <archflags/variant.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/dependent_launch.cuh"
#include "common/format.h"
#include "common/matmul.h"

namespace ARCHFLAGS_NAMESPACE {

using namespace nvfp4;

constexpr int kCopyThreads = 256;
constexpr int kCopiesPerLaunch = 128;
constexpr int kRunRows = 32;  // 16 bytes of swizzled scales hold four rows that lie this far apart

struct ScaleCopy {
  const uint8_t* from;
  uint4* to;
  uint32_t rows, blocks;  // K % 32 is 0, so blocks come in aligned pairs
  int layout;

  __host__ __device__ uint32_t vectors() const {
    return scales_bytes(NVFP4_LAYOUT_SWIZZLED, rows, int64_t{blocks} * kBlock) / sizeof(uint4);
  }

  __device__ __forceinline__ uint32_t pair(uint32_t row, uint32_t block) const {
    if (row >= rows || block >= blocks) return 0;
    return *reinterpret_cast<const uint16_t*>(from + scale_offset(layout, row, block, blocks));
  }
};

struct ScaleBatch {
  ScaleCopy copies[kCopiesPerLaunch];
};

// blockIdx.y is the copy. Two lanes write one 32-byte sector, and the next two the same rows of the
// next tile, so both layouts are read in whole sectors too.
__global__ void __launch_bounds__(kCopyThreads)
    copy_scales(const __grid_constant__ ScaleBatch batch) {
  const ScaleCopy& copy = batch.copies[blockIdx.y];
  const uint32_t across = ceil_div(copy.blocks, kSwizzleBlocks), vectors = copy.vectors();
#pragma unroll 1
  for (uint32_t i = blockIdx.x * kCopyThreads + threadIdx.x; i < vectors;
       i += gridDim.x * kCopyThreads) {
    const uint32_t line = i / 2 / across * 2 + i % 2, block = i / 2 % across * kSwizzleBlocks;
    const uint32_t row = line / kRunRows * kSwizzleRows + line % kRunRows;
    const auto word = [&](int run) {
      const uint32_t own = row + run * kRunRows;
      return copy.pair(own, block) | copy.pair(own, block + 2) << 16;
    };
    const int64_t offset = scale_offset(NVFP4_LAYOUT_SWIZZLED, row, block, copy.blocks);
    copy.to[offset / sizeof(uint4)] = {word(0), word(1), word(2), word(3)};
  }
}

// The copies of one call, at the start of its workspace, which may be null to learn their size.
class ScaleCopies {
 public:
  explicit ScaleCopies(void* workspace) : base_(reinterpret_cast<uintptr_t>(workspace)) {}

  // Points the tensor at scales that CUTLASS can read once `launch` has run.
  void mend(nvfp4_tensor& tensor) {
    const uint32_t rows = tensor.rows, blocks = tensor.cols / kBlock;
    if (tensor.layout == NVFP4_LAYOUT_SWIZZLED && blocks % kSwizzleBlocks == 0) return;
    copies_.push_back({tensor.scales, static_cast<uint4*>(end()), rows, blocks, tensor.layout});
    tensor.scales = static_cast<uint8_t*>(end());
    tensor.layout = NVFP4_LAYOUT_SWIZZLED;
    bytes_ += scales_bytes(tensor.layout, tensor.rows, tensor.cols);
  }

  // Whole tiles of 512 bytes, so what follows is aligned as the workspace is.
  size_t bytes() const { return bytes_; }
  void* end() const { return reinterpret_cast<void*>(base_ + bytes_); }

  cudaError_t launch(const MatmulLaunch& call) const {
    constexpr int kResidentBlocks = 8;
    for (size_t first = 0; first < copies_.size(); first += kCopiesPerLaunch) {
      const uint32_t count = std::min<size_t>(kCopiesPerLaunch, copies_.size() - first);
      ScaleBatch batch{};
      uint32_t most = 0;
      for (uint32_t i = 0; i < count; ++i) {
        batch.copies[i] = copies_[first + i];
        most = std::max(most, batch.copies[i].vectors());
      }
      const uint32_t blocks = std::min<uint32_t>(ceil_div(most, kCopyThreads),
                                                 kResidentBlocks * call.device.multiprocessors);
      const cudaError_t error =
          launch_kernel(copy_scales, {{blocks, count}, kCopyThreads, 0, call.stream}, batch);
      if (error != cudaSuccess) return error;
    }
    return cudaSuccess;
  }

 private:
  uintptr_t base_;
  size_t bytes_ = 0;
  std::vector<ScaleCopy> copies_;
};

}  // namespace ARCHFLAGS_NAMESPACE
