// Products over runs on the tiled pipeline: a block to each strip and tile of the weight's rows.
// The grid is for the most strips that any routing gives, and a block with none returns at once.
#pragma once

#include <archflags/variant.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "common/matmul.h"
#include "common/runs/product.cuh"
#include "common/runs/stack.cuh"
#include "common/tiled/pipeline.cuh"

namespace ARCHFLAGS_NAMESPACE {

// Applies a Finish that has no bias and one `out`. A weight's rows are a multiple of 16.
template <class Tile>
class ActivatingEnding {
 public:
  __device__ __forceinline__ ActivatingEnding(const Work&, const Finish& finish, const Strip& strip)
      : finish_(finish),
        first_(strip.first),
        even_(finish.scales[strip.group << finish.gated]),
        odd_(finish.scales[(strip.group << finish.gated) + finish.gated]) {}

  __device__ __forceinline__ void store(const Work& work, const typename Tile::Sums& sums,
                                        float gain, float* buffer) const {
    const Epilogue& epilogue = work.product.epilogue;
    const int n = work.origin.n + Output<Tile>::column();
    Output<Tile>::for_each_row(work, sums, gain, buffer, [&](int m, float (&v)[kWidth]) {
      v[0] *= even_, v[1] *= odd_, v[2] *= even_, v[3] *= odd_;
      if (finish_.activation != kNoActivation) {
        // One copy of the activations' code: an ungated layer goes round twice.
#pragma unroll 1
        for (int round = finish_.gated; round < 2; ++round) {
          with_activation(finish_.activation, [&](auto f) { v[0] = f(v[0]), v[2] = f(v[2]); });
          const float first = v[0], third = v[2];
          v[0] = v[1], v[1] = first, v[2] = v[3], v[3] = third;
        }
      }
      const int64_t piece = (int64_t{first_ + m} * work.product.b.rows + n) / kWidth;
      if (finish_.gated) {
        static_cast<uint32_t*>(epilogue.out)[piece] = epilogue.round(v[0] * v[1], v[2] * v[3]);
      } else {
        static_cast<uint2*>(epilogue.out)[piece] = {epilogue.round(v[0], v[1]),
                                                    epilogue.round(v[2], v[3])};
      }
    });
  }

 private:
  const Finish& finish_;
  int first_;
  float even_, odd_;  // the global scales of a gate's and an up's columns
};

// The sums as they are, in bf16, whose range holds them all.
template <class Tile>
class RawEnding {
 public:
  __device__ __forceinline__ RawEnding(const Work&, const Finish&, const Strip& strip)
      : first_(strip.first) {}

  __device__ __forceinline__ void store(const Work& work, const typename Tile::Sums& sums,
                                        float gain, float* buffer) const {
    const Epilogue raw = {nullptr, nullptr, nullptr, work.product.epilogue.out, NVFP4_BF16};
    const int n = work.origin.n + Output<Tile>::column();
    Output<Tile>::for_each_row(work, sums, gain, buffer, [&](int m, float (&v)[kWidth]) {
      const int64_t piece = (int64_t{first_ + m} * work.product.b.rows + n) / kWidth;
      static_cast<uint2*>(raw.out)[piece] = {raw.round(v[0], v[1]), raw.round(v[2], v[3])};
    });
  }

 private:
  int first_;
};

struct RunArguments {
  RunProduct product;
  const uint8_t* x_scales;  // row-major, if x is NVFP4
};

// An NVFP4 x has a global scale for each row, so its products stay raw. It has no lone rows.
template <class Math>
__global__ void __launch_bounds__(Math::Tile::kThreads, Math::Tile::kResidentBlocks)
    runs_kernel(const __grid_constant__ RunArguments arguments) {
  using Tile = typename Math::Tile;
  constexpr bool kRaw = std::is_same_v<typename Math::A, Quantized<Tile, Tile::kM>>;
  const RunProduct& p = arguments.product;
  const uint32_t across = ceil_div(p.n, Tile::kN), index = blockIdx.x / across;
  if constexpr (kDependentLaunch<Math>) wait_for_previous_kernel();
  if constexpr (kRaw) __builtin_assume(p.table.lone_rows == 0);
  if (index >= p.table.count()) return;
  const Strip strip = p.table[index];
  if (strip.rows == 0) return;

  const int k = p.w.cols;
  const int64_t blocks_before = int64_t{p.one_row ? 0 : strip.first} * (k / kBlock);
  constexpr int kBlockBytes = kRaw ? kBlock / 2 : kBlock * sizeof(uint16_t);
  const Matrix x = {static_cast<const uint8_t*>(p.x) + blocks_before * kBlockBytes,
                    kRaw ? arguments.x_scales + blocks_before : nullptr, strip.rows,
                    NVFP4_LAYOUT_LINEAR};
  const nvfp4_tensor w = member_of_stack(p.w, p.n, strip.group);
  const Epilogue epilogue = {nullptr, nullptr, nullptr, p.finish.out, p.finish.dtype};
  const Origin origin = {0, static_cast<int>(blockIdx.x % across * Tile::kN)};
  using Ending = std::conditional_t<kRaw, RawEnding<Tile>, ActivatingEnding<Tile>>;
  Pipeline<Math>::template run<Ending>({{x, {w.data, w.scales, p.n, w.layout}, k, epilogue},
                                        origin,
                                        0,
                                        ceil_div(k, Tile::kK),
                                        nullptr},
                                       p.finish, strip);
}

// A variant's products, as the layers in common/experts/exact.cuh and quantize/experts.cuh want
// them. The tile is the first of `Maths` that covers a typical run, or else the last.
template <class... Maths>
class TiledRuns {
 public:
  static constexpr bool kDependent = (kDependentLaunch<Maths> && ...);
  static constexpr int kMostSlices = 1;
  static constexpr nvfp4_layout kLayout = NVFP4_LAYOUT_LINEAR;

  TiledRuns(const Device&, const RunShape& shape) : shape_(shape) {
    ((height_ = Maths::Tile::kM, height_ >= shape.typical()) || ...);
  }

  int height() const { return height_; }
  int granule() const { return kFragmentM; }
  bool gathers() const { return false; }
  int slices(int, int) const { return 1; }
  size_t workspace_bytes() const { return 0; }

  cudaError_t launch(const RunProduct& product, nvfp4_dtype, cudaStream_t stream) const {
    return launch({product, nullptr}, stream);
  }

  cudaError_t launch(const RunProduct& product, const uint8_t* x_scales, const Run*,
                     const MatmulLaunch& call) const {
    return launch({product, x_scales}, call.stream);
  }

 private:
  cudaError_t launch(const RunArguments& arguments, cudaStream_t stream) const {
    const RunProduct& product = arguments.product;
    const int64_t strips = std::max(shape_.most_strips(height_), product.table.lone_rows);
    cudaError_t error = cudaSuccess;
    const auto launch_if_chosen = [&](auto math) {
      using Math = decltype(math);
      if (Math::Tile::kM != height_) return;
      const int64_t blocks = strips * ceil_div(product.n, Math::Tile::kN);
      error = Pipeline<Math>::launch(runs_kernel<Math>, blocks, 1, stream, arguments);
    };
    (launch_if_chosen(Maths{}), ...);
    return error;
  }

  RunShape shape_;
  int height_;
};

}  // namespace ARCHFLAGS_NAMESPACE
