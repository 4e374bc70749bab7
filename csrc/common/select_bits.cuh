// A bitwise choice between two words, in one instruction.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

namespace ARCHFLAGS_NAMESPACE {

// The bits of `first` where `mask` is set, and of `second` elsewhere. Written in C++, the compiler
// folds it into the masks that follow, and needs more instructions.
__device__ __forceinline__ uint32_t select_bits(uint32_t mask, uint32_t first, uint32_t second) {
  uint32_t bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(bits) : "r"(first), "r"(second), "r"(mask));
  return bits;
}

}  // namespace ARCHFLAGS_NAMESPACE
