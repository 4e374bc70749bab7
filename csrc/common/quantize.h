// The problems that the quantize, split_quantize and dequantize variants solve. The API has
// checked them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "archflags_nvfp4/base.h"
#include "common/format.h"

namespace nvfp4 {

NVFP4_HOST_DEVICE constexpr int element_bytes(nvfp4_dtype dtype) {
  return dtype == NVFP4_FP32 ? 4 : 2;
}

enum Direction { kRowwise = 0, kColumnwise = 1 };

// What the value at QuantizeOutput::amax is.
enum class Calibration : uint8_t { kAmax, kGlobalScale, kDivisor };

struct QuantizeOutput {
  uint8_t* data;
  uint8_t* scales;
  float* global_scale;  // one per split; null if this direction is not wanted
  float* amax;          // one per split if it is measured, else one for all
  bool rht;

  NVFP4_HOST_DEVICE bool wanted() const { return global_scale != nullptr; }
};

// What lies before a split. Each split pads its own swizzled scales, which the last two count.
struct SplitStart {
  uint32_t row;
  uint32_t tiles_down;    // of its rowwise scales: runs of 128 rows
  uint32_t tiles_across;  // of its columnwise scales: runs of 64 rows
};

// A kernel parameter, so that a graph captures the sizes. A whole matrix is one split. The matrix
// may be empty, and its global scales must still be written.
template <int kMaxSplits>
struct QuantizeProblem {
  const char* x;
  int64_t row_bytes;  // from one row to the next
  uint32_t cols;
  nvfp4_dtype dtype;
  nvfp4_layout layout;
  bool aligned;  // every row starts on a multiple of 16 bytes
  bool square_blocks;
  bool measure;  // amax holds zeros, and the variant must measure it first
  Calibration calibration;
  bool search;           // only for one plain rowwise output, which may carry the transform
  const uint64_t* seed;  // null rounds to nearest
  QuantizeOutput out[2];
  int splits;
  SplitStart start[kMaxSplits + 1];

  NVFP4_HOST_DEVICE uint32_t rows(int split) const {
    return start[split + 1].row - start[split].row;
  }
};

// 12 KiB of the 32 KiB that kernel parameters may have from CUDA 12.1.
constexpr int kSplitsPerLaunch = 1024;

using Quantize = QuantizeProblem<1>;
using SplitQuantize = QuantizeProblem<kSplitsPerLaunch>;

// Not empty. See nvfp4_dequantize_options for the flags.
struct Dequantize {
  nvfp4_tensor q;
  bool transpose;
  bool divide;
  void* out;
  nvfp4_dtype dtype;
};

// What a variant exports to the dispatch table.
template <class Problem>
struct ConvertVariant {
  cudaError_t (*launch)(const Problem&, cudaStream_t);
};

}  // namespace nvfp4
