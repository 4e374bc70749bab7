// Stands in for csrc/sm12x/mma.cuh: the same registers in the same lanes, multiplied in software.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

#include "sm12x/mma_layout.h"

namespace ARCHFLAGS_NAMESPACE {

__device__ inline float e2m1(uint32_t code) {
  const uint32_t twice = 0xC8643210 >> (code & 7) * 4 & 15;  // 0, 1, 2, 3, 4, 6, 8, 12
  return (code & 8 ? -0.5f : 0.5f) * twice;
}

// The manual wants the top bit clear, so a byte that has it counts as NaN here.
__device__ inline float ue4m3(uint32_t scale) {
  if (scale >= 0x7F) return __int_as_float(0x7FFFFFFF);
  const int exponent = scale >> 3, mantissa = scale & 7;
  return exponent == 0 ? ldexpf(mantissa, -9) : ldexpf(8 + mantissa, exponent - 10);
}

// The register of another lane that holds a code. Each lane may want a different one.
__device__ inline uint32_t fetch_codes(const uint4& registers, emulation::Holder holder) {
  const uint32_t all[] = {registers.x, registers.y, registers.z, registers.w};
  uint32_t wanted = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t word = __shfl_sync(0xFFFFFFFF, all[i], holder.lane);
    if (holder.value / 8 == i) wanted = word;
  }
  return wanted;
}

__device__ inline float fetch_scale(uint32_t scales, emulation::Holder holder) {
  return ue4m3(__shfl_sync(0xFFFFFFFF, scales, holder.lane) >> holder.value * 8 & 0xFF);
}

// This lane's sum number `value`. Out of line, or a kernel would hold hundreds of copies.
static __device__ __noinline__ float emulated_sum(int value, uint4 a, uint4 b, uint32_t a_scales,
                                                  int a_part, uint32_t b_scales, int b_part) {
  using namespace emulation;
  const int lane = threadIdx.x % 32, row = sum_row(lane, value), column = sum_column(lane, value);
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < 64; first += 8) {  // a register's 8 codes are neighbours along K
    const uint32_t a_codes = fetch_codes(a, a_holder(row, first));
    const uint32_t b_codes = fetch_codes(b, b_holder(column, first));
    float products = 0;
#pragma unroll
    for (int k = first; k < first + 8; ++k) {
      products += e2m1(a_codes >> a_holder(row, k).value % 8 * 4) *
                  e2m1(b_codes >> b_holder(column, k).value % 8 * 4);
    }
    sum += products * fetch_scale(a_scales, a_scale_holder(a_part, row, first)) *
           fetch_scale(b_scales, b_scale_holder(b_part, column, first));
  }
  return sum;
}

__device__ __forceinline__ void mma_nvfp4(float (&sums)[4], const uint32_t (&a)[4],
                                          const uint32_t (&b)[2], uint32_t a_scales,
                                          uint16_t a_part, uint32_t b_scales, uint16_t b_part) {
#pragma unroll
  for (int value = 0; value < 4; ++value) {
    sums[value] += emulated_sum(value, {a[0], a[1], a[2], a[3]}, {b[0], b[1], 0, 0}, a_scales,
                                a_part, b_scales, b_part);
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
