// TMA tensor maps, on the host.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <optional>

namespace nvfp4 {

// Drivers up to CUDA 13.1 can set a bit that lets Blackwell's TMA touch the first 128 KiB from a
// tensor's start, even if less is mapped there. CUTLASS clears it from 4.3.4 on, and 4.2 does not.
inline void keep_inside_tensor(CUtensorMap& map, uint64_t least_bytes) {
  int version = 0;
  cudaDriverGetVersion(&version);
  if (version <= 13010 && least_bytes < 128 * 1024) map.opaque[1] &= ~(uint64_t{1} << 21);
}

// A contiguous row-major matrix, which TMA reads in boxes. What lies outside it reads as zeros.
struct BoxedMatrix {
  const void* data;
  CUtensorMapDataType type;
  uint32_t element_bytes;
  uint64_t rows, columns;
  uint32_t box_rows, box_columns;
  CUtensorMapSwizzle swizzle;

  uint64_t bytes() const { return rows * columns * element_bytes; }
};

// Matrices of one shape, `stride` bytes apart, of which a box reaches through `box_count`.
struct BoxedStack {
  uint64_t count, stride;
  uint32_t box_count;
};

// The driver is looked up, not linked, so that the library loads without one. The function is
// static so that variants share no variable.
static inline cudaError_t encode_map(const BoxedMatrix& matrix, CUtensorMap& map,
                                     const std::optional<BoxedStack>& stack = std::nullopt) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  if (encode == nullptr) return cudaErrorInsufficientDriver;
  const auto [count, stride, box_count] = stack.value_or(BoxedStack{});
  const cuuint64_t extents[] = {matrix.columns, matrix.rows, count};
  const cuuint64_t strides[] = {matrix.columns * matrix.element_bytes, stride};
  const cuuint32_t box[] = {matrix.box_columns, matrix.box_rows, box_count}, steps[] = {1, 1, 1};
  const CUresult result =
      encode(&map, matrix.type, stack ? 3 : 2, const_cast<void*>(matrix.data), extents, strides,
             box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, matrix.swizzle,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace nvfp4
