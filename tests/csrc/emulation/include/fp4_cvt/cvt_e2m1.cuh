// csrc/fp4_cvt/cvt_e2m1.cuh through cuda_fp4.h, which is NVIDIA's own software on a GPU without the
// instructions. test_cvt_e2m1.py shows that on a GPU with them, both files give the same SASS.
#pragma once

#include <archflags/variant.h>
#include <cuda_fp4.h>

#include <cstdint>
#include <cstring>

namespace ARCHFLAGS_NAMESPACE {

// Inlined a hundred times, the software would take minutes to compile.
static __device__ __noinline__ uint16_t cvt_e2m1x2_f32(float a, float b) {
  return __nv_cvt_float2_to_fp4x2({b, a}, __NV_E2M1, cudaRoundNearest);
}

static __device__ __noinline__ uint32_t cvt_f16x2_e2m1x2(uint16_t a) {
  const __half2_raw pair = __nv_cvt_fp4x2_to_halfraw2(a, __NV_E2M1);
  uint32_t d;
  memcpy(&d, &pair, sizeof d);
  return d;
}

}  // namespace ARCHFLAGS_NAMESPACE
