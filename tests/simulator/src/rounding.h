// The arithmetic within one tensor-core instruction, as the package mmasim describes it.
//
// The terms and the old sum are aligned to the largest of their exponents, and each is cut to a
// fixed number of bits. They are then added exactly, and the total is rounded toward zero.
#pragma once

#include <cstdint>

namespace sim {

constexpr int kTileColumns = 8;

// 64 values of K. A byte holds two codes, the first in its low bits.
struct Nvfp4Row {
  uint8_t codes[32];
  uint8_t scales[4];
};

// sums[m, n] += a[m] . b[n], where both counts are multiples of kTileColumns.
void multiply_nvfp4(const Nvfp4Row* a, int rows, const Nvfp4Row* b, int columns, float* sums,
                    int stride);

// 16 values of K, which came from fp16 or bf16.
using HalfRow = float[16];

// The same for 16 rows of a and 8 of b. `least_normal` is that of the values' format.
void multiply_halves(const HalfRow* a, const HalfRow* b, float least_normal, float* sums);

}  // namespace sim
