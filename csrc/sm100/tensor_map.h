// Stands between CUTLASS and the driver's encoder of TMA tensor maps. Include it before CuTe.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cutlass/cuda_host_adapter.hpp>

#include "common/tensor_map.h"

namespace nvfp4::sm100::driver {

// On a refusal CUTLASS aborts or, under NDEBUG, goes on to launch. So it is told of none, and the
// launch looks here.
inline bool& refused_a_map() {
  thread_local bool refused = false;
  return refused;
}

template <class... Rest>
CUresult call_cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                     void* address, const cuuint64_t* extents,
                                     const cuuint64_t* strides, Rest... rest) {
  const CUresult result =
      cutlass::call_cuTensorMapEncodeTiled(map, type, rank, address, extents, strides, rest...);
  refused_a_map() |= result != CUDA_SUCCESS;
  uint64_t least_bytes = extents[0] / 2;  // no element is smaller than a code
  for (cuuint32_t i = 1; i < rank; ++i) least_bytes += (extents[i] - 1) * strides[i - 1];
  keep_inside_tensor(*map, least_bytes);
  return CUDA_SUCCESS;
}

using cutlass::call_cuTensorMapEncodeIm2col;

}  // namespace nvfp4::sm100::driver

#undef CUTLASS_CUDA_DRIVER_WRAPPER_CALL
#define CUTLASS_CUDA_DRIVER_WRAPPER_CALL(function) ::nvfp4::sm100::driver::call_##function
