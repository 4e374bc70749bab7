// One product: a block to each tile of the output and slice of K.
#pragma once

#include <archflags/variant.h>

#include <algorithm>
#include <cstdint>

#include "common/matmul.h"
#include "common/reduce.cuh"
#include "common/split_k.h"
#include "common/tiled/pipeline.cuh"

namespace ARCHFLAGS_NAMESPACE {

struct DenseArguments {
  Product product;
  SplitK split;
  float* partials;
};

template <class Math>
__global__ void __launch_bounds__(Math::Tile::kThreads, Math::Tile::kResidentBlocks)
    dense_kernel(const DenseArguments arguments) {
  const auto& [product, split, partials] = arguments;
  const int m = product.a.rows, n = product.b.rows, slice = blockIdx.y;
  Pipeline<Math>::run({product, tile_origin<typename Math::Tile>(blockIdx.x, m, n),
                       split.first_tile(slice), split.tile_count(slice),
                       split.count == 1 ? nullptr : partials + int64_t{m} * n * slice});
}

inline Product product_of(const Gemm& p) {
  const Epilogue epilogue = {p.a.global_scale, p.b.global_scale, p.bias, p.out, p.dtype};
  return {matrix(p.a), matrix(p.b), static_cast<int>(p.a.cols), epilogue};
}

inline Product product_of(const Linear& p) {
  const Matrix x = {static_cast<const uint8_t*>(p.x), nullptr, static_cast<int>(p.m), 0};
  const Epilogue epilogue = {nullptr, p.w.global_scale, p.bias, p.out, p.dtype};
  return {x, matrix(p.w), static_cast<int>(p.w.cols), epilogue};
}

// A second kernel must add the slices. Short slices pay for it if they put idle multiprocessors to
// work, and only long ones if they merely give a busy multiprocessor more blocks.
template <class Math>
SplitK plan_slices(const MatmulLaunch& launch, const Product& product) {
  using Tile = typename Math::Tile;
  constexpr int kShortSlice = 512, kLongSlice = 14 * Tile::kK;
  const int64_t tiles = Tile::count(product.a.rows, product.b.rows), k = product.k;
  const int64_t to_start_all = std::min(launch.device.multiprocessors / tiles, k / kShortSlice);
  const int64_t to_fill_all = std::min(Pipeline<Math>::wave(launch.device) / tiles, k / kLongSlice);
  return split_k<Tile::kK>(k, launch.splits ? launch.splits : std::max(to_start_all, to_fill_all));
}

template <class Math>
cudaError_t launch_slices(const MatmulLaunch& launch, const Product& product, const SplitK& split) {
  const DenseArguments arguments = {product, split, static_cast<float*>(launch.workspace)};
  return Pipeline<Math>::launch(dense_kernel<Math>,
                                Math::Tile::count(product.a.rows, product.b.rows), split.count,
                                launch.stream, arguments);
}

// A single slice has written the result itself.
template <bool kDependent>
cudaError_t add_slices(const MatmulLaunch& launch, const Product& product, const SplitK& split) {
  if (split.count == 1) return cudaSuccess;
  return reduce_slices<kDependent>(static_cast<float*>(launch.workspace), split.count,
                                   product.a.rows, product.b.rows, product.epilogue, launch.stream);
}

// The entry points of a variant whose tiles are `Tiles`, a Choices.
template <class Tiles, class Problem>
struct Dense {
  static size_t workspace_bytes(const Problem& problem) {
    const Product product = product_of(problem);
    return choose(problem, product, [&](auto math) {
      const SplitK split = plan_slices<decltype(math)>(problem, product);
      return split.workspace_bytes(product.a.rows, product.b.rows);
    });
  }

  static cudaError_t launch(const Problem& problem) {
    const Product product = product_of(problem);
    return choose(problem, product, [&](auto math) {
      using Math = decltype(math);
      const SplitK split = plan_slices<Math>(problem, product);
      const cudaError_t error = launch_slices<Math>(problem, product, split);
      return error ? error : add_slices<kDependentLaunch<Math>>(problem, product, split);
    });
  }

 private:
  template <class Body>
  static auto choose(const Problem& problem, const Product& product, const Body& body) {
    const auto count = [&](auto tile) { return tile.count(product.a.rows, product.b.rows); };
    return Tiles::choose(product.a.rows, problem.device, count, body);
  }
};

}  // namespace ARCHFLAGS_NAMESPACE
