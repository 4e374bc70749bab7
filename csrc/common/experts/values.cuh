// Eight 16-bit values at a time, in a dtype that is known only at run time.
#pragma once

#include <archflags/variant.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "archflags_nvfp4/base.h"

namespace ARCHFLAGS_NAMESPACE {

constexpr int kPiece = 8;

__device__ __forceinline__ float widen(uint16_t bits, int dtype) {
  return dtype == NVFP4_BF16 ? __uint_as_float(uint32_t{bits} << 16)
                             : __half2float(__ushort_as_half(bits));
}

__device__ __forceinline__ void widen(const uint4& piece, int dtype, float* values) {
  const uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
  for (int i = 0; i < kPiece; ++i) values[i] = widen(words[i / 2] >> i % 2 * 16, dtype);
}

}  // namespace ARCHFLAGS_NAMESPACE
