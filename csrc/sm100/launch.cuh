// Launches a CUTLASS kernel type, with the steps of its GemmUniversalAdapter. The adapter would
// turn CUDA's errors into kErrorInternal, and it includes every kernel that CUTLASS has.
#pragma once

#include <archflags/variant.h>
#include <cuda_runtime.h>

#include <utility>

#include "sm100/kernels.h"

namespace ARCHFLAGS_NAMESPACE {

// Templates are most of the compile time, so each pass of nvcc instantiates only its own side.
template <class Tile>
__global__ void __launch_bounds__(Tile::Kernel::MaxThreadsPerBlock,
                                  Tile::Kernel::MinBlocksPerMultiprocessor)
    multiply(const __grid_constant__ typename Tile::Kernel::Params params) {
#ifdef __CUDA_ARCH__
  extern __shared__ __align__(1024) char shared[];
  // No launch asks for a swizzled order of tiles, so a block's first tile needs no code for one.
  if constexpr (!std::is_same_v<Tile, nvfp4::sm100::GroupedTile>) {
    __builtin_assume(params.scheduler.divmod_swizzle_size_.divisor == 0);
  }
  typename Tile::Kernel kernel;
  kernel(params, shared);
#endif
}

template <class Tile>
cudaError_t launch_tile(const typename Tile::Kernel::Arguments& arguments, void* workspace,
                        cudaStream_t stream) {
  using Kernel = typename Tile::Kernel;
  static_assert(Kernel::SharedStorageSize <= ARCHFLAGS_MAX_SHARED_MEMORY);

  // This comes first because it also makes the context current on a new thread, without which the
  // driver refuses to encode the tensor maps below.
  const cudaError_t error = cudaFuncSetAttribute(
      multiply<Tile>, cudaFuncAttributeMaxDynamicSharedMemorySize, Kernel::SharedStorageSize);
  if (error != cudaSuccess) return error;

#ifdef __CUDA_ARCH__
  return cudaErrorNotSupported;
#else
  // rules.h stands in for can_implement, which overflows as tile_atom_to_shape does.
  if (Kernel::initialize_workspace(arguments, workspace, stream) != cutlass::Status::kSuccess) {
    return cudaErrorInvalidValue;
  }
  typename Kernel::Params params = Kernel::to_underlying_arguments(arguments, workspace);
  if (std::exchange(nvfp4::sm100::driver::refused_a_map(), false)) return cudaErrorInvalidValue;

  constexpr unsigned kClusterBlocks = cute::size(typename Tile::Cluster{});
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {kClusterBlocks, 1, 1};

  cudaLaunchConfig_t config{};
  config.gridDim = Kernel::get_grid_shape(params);
  config.blockDim = Kernel::get_block_shape();
  config.dynamicSmemBytes = Kernel::SharedStorageSize;
  config.stream = stream;
  config.attrs = &cluster;
  config.numAttrs = kClusterBlocks > 1 ? 1 : 0;
  void* parameters[] = {&params};
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(multiply<Tile>), parameters);
#endif
}

}  // namespace ARCHFLAGS_NAMESPACE
