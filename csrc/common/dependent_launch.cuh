// Launching a kernel, and dependent launch (PDL), which needs 9.0 or later.
//
// A dependent kernel may start while the stream's previous one still runs. So each of its threads
// calls wait_for_previous_kernel before it touches global memory, and no block ends without having
// waited: the next kernel waits only for this one, and relies on it for all that came before.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace nvfp4 {

__device__ __forceinline__ void wait_for_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

// Call it when a block has little left to do. Any sooner, and the next kernel's blocks crowd onto
// the multiprocessors that have room at that moment.
__device__ __forceinline__ void let_next_kernel_start() {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

// Both at once, for a kernel so short that the next may as well start up beside it.
template <bool kDependent>
__device__ __forceinline__ void follow_previous_kernel() {
  if constexpr (kDependent) {
    wait_for_previous_kernel();
    let_next_kernel_start();
  }
}

struct Grid {
  dim3 blocks;
  unsigned threads;
  size_t shared_bytes;
  cudaStream_t stream;
  bool dependent = false;
};

// For a kernel that is allowed its shared memory already.
template <class... Parameters>
cudaError_t launch_prepared(void (*kernel)(Parameters...), const Grid& grid,
                            const Parameters&... arguments) {
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {grid.blocks, grid.threads, grid.shared_bytes,
                                     grid.stream, &overlap,     grid.dependent};
  void* addresses[] = {const_cast<Parameters*>(&arguments)...};
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), addresses);
}

// The allowance is the kernel's, not the thread's, so all its launches must ask for the same.
template <class... Parameters>
cudaError_t launch_kernel(void (*kernel)(Parameters...), const Grid& grid,
                          const Parameters&... arguments) {
  if (grid.shared_bytes > 0) {
    const cudaError_t error = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes);
    if (error != cudaSuccess) return error;
  }
  return launch_prepared(kernel, grid, arguments...);
}

}  // namespace nvfp4
