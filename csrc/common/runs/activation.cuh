// The activations, in fp32. Their error is far below the rounding of a 16-bit result.
#pragma once

#include "archflags_nvfp4/experts.h"

namespace nvfp4 {

constexpr int kNoActivation = -1;

__device__ __forceinline__ float times_sigmoid(float x, float of) {
  return __fdividef(x, 1.0f + __expf(-of));
}

// Calls `body` with the function, so that a loop in it holds no branch.
template <class Body>
__device__ __forceinline__ void with_activation(int activation, const Body& body) {
  if (activation == NVFP4_SILU) {
    body([](float x) { return times_sigmoid(x, x); });
  } else if (activation == NVFP4_GELU) {
    body([](float x) { return 0.5f * x * (1.0f + erff(x * 0.70710678f)); });
  } else if (activation == NVFP4_GELU_TANH) {
    // (1 + tanh(y)) / 2 is the sigmoid of 2y.
    body([](float x) { return times_sigmoid(x, 1.59576912f * x * fmaf(0.044715f * x, x, 1.0f)); });
  } else {
    body([](float x) { return x < 0.0f ? 0.0f : x * x; });  // in this form NaN stays NaN
  }
}

}  // namespace nvfp4
