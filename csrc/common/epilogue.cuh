// The last step of every matmul: sum * global scales + bias, rounded once to bf16 or fp16.
#pragma once

#include <archflags/variant.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "archflags_nvfp4/base.h"

namespace ARCHFLAGS_NAMESPACE {

// The dtype is a run-time value: one uniform branch costs less than a second copy of each kernel.
struct Epilogue {
  const float* a_scale;  // null if the left operand is not NVFP4
  const float* b_scale;
  const void* bias;  // [n], or null
  void* out;         // [m, n]
  nvfp4_dtype dtype;

  __device__ __forceinline__ float scale() const {
    return a_scale == nullptr ? *b_scale : *a_scale * *b_scale;
  }

  __device__ __forceinline__ float value_of(uint16_t bits) const {
    return dtype == NVFP4_BF16 ? __bfloat162float(__ushort_as_bfloat16(bits))
                               : __half2float(__ushort_as_half(bits));
  }

  __device__ __forceinline__ float bias_at(int64_t column) const {
    return bias == nullptr ? 0.0f : value_of(static_cast<const uint16_t*>(bias)[column]);
  }

  // Two results as they lie in memory.
  __device__ __forceinline__ uint32_t round(float first, float second) const {
    if (dtype == NVFP4_BF16) {
      const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
      return pair.x | uint32_t{pair.y} << 16;
    }
    const __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | uint32_t{pair.y} << 16;
  }

  __device__ __forceinline__ void store(int64_t index, float value) const {
    static_cast<uint16_t*>(out)[index] = static_cast<uint16_t>(round(value, 0.0f));
  }
};

}  // namespace ARCHFLAGS_NAMESPACE
