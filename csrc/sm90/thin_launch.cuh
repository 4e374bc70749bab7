// The host side of the thin kernel.
#pragma once

#include <array>
#include <utility>

#include "sm90/host.cuh"
#include "sm90/product.cuh"
#include "sm90/thin_kernel.cuh"

namespace ARCHFLAGS_NAMESPACE {

// The weight is a stack of chunks. A box has a tile's rows of the chunks in one stage.
template <class T>
cudaError_t describe_weight(const Product& product, ThinArguments& args) {
  constexpr CUtensorMapDataType kWords = CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const uint64_t chunks = packed_bytes(product.n, product.k) / kChunkBytes;
  const BoxedStack stack = {chunks, kChunkBytes, T::kChunks};
  const BoxedMatrix codes = {product.w,
                             kWords,
                             4,
                             kChunkCodeBytes / kLineBytes,
                             kLineBytes / 4,
                             T::kSlabs * kSlabCodeBytes / kLineBytes,
                             kLineBytes / 4,
                             CU_TENSOR_MAP_SWIZZLE_128B};
  if (const cudaError_t error = encode_map(codes, args.codes, stack)) return error;
  const BoxedMatrix scales = {product.w + kChunkCodeBytes,
                              kWords,
                              4,
                              1,
                              (kChunkBytes - kChunkCodeBytes) / 4,
                              1,
                              T::kSlabs * kSlabScaleBytes / 4,
                              CU_TENSOR_MAP_SWIZZLE_NONE};
  return encode_map(scales, args.scales, stack);
}

template <nvfp4_dtype kType, int kIndex>
cudaError_t launch_thin_tile(const Product& product, const ThinPlan& plan, cudaStream_t stream) {
  using T = ThinTile<kThinCosts[kIndex].tokens, kThinCosts[kIndex].rows>;
  static_assert(sizeof(ThinShared<T>) <= shared_bytes(1));
  ThinArguments args = {};
  args.w = product.w;
  args.epilogue = product.epilogue;
  args.m = product.m;
  args.n = product.n;
  args.chunks = chunks_per_row(product.k);
  args.tiles = plan.tiles;
  args.split = plan.split;
  if (const cudaError_t error = describe_weight<T>(product, args)) return error;
  if (const cudaError_t error = describe_x(product.x, product.m, product.k, product.m, args.x)) {
    return error;
  }
  if (const cudaError_t error = allow_shared_memory(thin_kernel<T, kType>)) return error;
  // All of the shared memory, so that no two blocks share a multiprocessor.
  const Launch launch(plan.blocks, plan.split.count, kThinThreads, shared_bytes(1), stream);
  return cudaLaunchKernelEx(launch.config(), thin_kernel<T, kType>, args);
}

template <nvfp4_dtype kType, int... kIndices>
constexpr auto thin_launchers(std::integer_sequence<int, kIndices...>) {
  return std::array{launch_thin_tile<kType, kIndices>...};
}

template <nvfp4_dtype kType>
cudaError_t launch_thin(const Product& product, const ThinPlan& plan, cudaStream_t stream) {
  static constexpr auto kLaunchers =
      thin_launchers<kType>(std::make_integer_sequence<int, std::size(kThinCosts)>());
  return kLaunchers[plan.tile](product, plan, stream);
}

}  // namespace ARCHFLAGS_NAMESPACE
