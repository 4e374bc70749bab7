// The two e2m1 conversion instructions, alone: tests/csrc/emulation replaces this file.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

namespace ARCHFLAGS_NAMESPACE {

// One byte: the code of `a` in the upper nibble, and that of `b` in the lower.
__device__ __forceinline__ uint16_t cvt_e2m1x2_f32(float a, float b) {
  uint16_t d;
  asm("{ .reg .b8 d; cvt.rn.satfinite.e2m1x2.f32 d, %1, %2; mov.b16 %0, {d, 0}; }"
      : "=h"(d)
      : "f"(a), "f"(b));
  return d;
}

// Two fp16 values from the low byte of `a`: its upper nibble goes to the upper half.
__device__ __forceinline__ uint32_t cvt_f16x2_e2m1x2(uint16_t a) {
  uint32_t d;
  asm("{ .reg .b8 a, high; mov.b16 {a, high}, %1; cvt.rn.f16x2.e2m1x2 %0, a; }" : "=r"(d) : "h"(a));
  return d;
}

}  // namespace ARCHFLAGS_NAMESPACE
