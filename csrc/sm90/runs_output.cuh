// From the grouped kernel's sums to its result. As in output.cuh, a group of four sums is two
// neighbouring tokens by two neighbouring columns, and so a thread has both a gate and its up.
//
// Each width of the main loop has its own copy of this code, so it loops over passes of tokens.
#pragma once

#include "sm90/runs_feed.cuh"

namespace ARCHFLAGS_NAMESPACE {

class RunOutput {
 public:
  // Made before the main loop, so that the scales arrive in the meantime.
  __device__ __forceinline__ RunOutput(const RunProduct& product, const Job& job)
      : product_(product), finish_(product.finish), job_(job) {
    const float* scales = finish_.scales + (job.group << finish_.gated);
    scales_[0] = scales[0];
    scales_[1] = scales[finish_.gated];
  }

  // `gain` is the power of two that the sums lack. A large scale could overflow with it.
  template <int kSums>
  __device__ __forceinline__ void store(const float (&sums)[kSums], float gain) const {
    constexpr int kTokens = kSums < 16 ? kSums / 2 : 8;  // of one thread in one pass
    const int n = product_.n, column = job_.panel * kChunkRows + threadIdx.x / 4 * 2;
    if (column >= n) return;
    void* out = finish_.out_of_group ? finish_.out_of_group[job_.group] : finish_.out;
    const Epilogue epilogue = {nullptr, nullptr, finish_.bias, out, finish_.dtype};
    const int64_t bias_at = int64_t{job_.group} * n + column;
    const float bias[] = {epilogue.bias_at(bias_at), epilogue.bias_at(bias_at + (column + 1 < n))};

#pragma unroll 1
    for (int first = 0; first < job_.rows; first += 4 * kTokens) {
      Pass<kTokens> pass;
      pass.take(sums, first, gain);
      pass.scale(scales_, bias);
      if (finish_.activation != kNoActivation) pass.activate(finish_);
      const int token = first + threadIdx.x % 4 * 2;
      const int64_t row = int64_t{job_.slice} * product_.rows + job_.first + token;
      const int64_t index = row * n + column;
      const int left = job_.rows - token;
      const auto one = [&](float x) { return static_cast<uint16_t>(epilogue.round(x, 0.0f)); };
      if (finish_.gated) {
        pass.write(out, index / 2, n / 2, left, [&](float x, float y) { return one(x * y); });
      } else if (product_.slices > 1) {
        pass.write(out, index / 2, n / 2, left, [](float x, float y) { return float2{x, y}; });
      } else if (n % 2 == 0) {
        pass.write(out, index / 2, n / 2, left,
                   [&](float x, float y) { return epilogue.round(x, y); });
      } else {
#pragma unroll 1
        for (int i = 0; i < min(2, n - column); ++i) {
          pass.write(out, index + i, n, left, [&](float x, float y) { return one(i ? y : x); });
        }
      }
    }
  }

 private:
  template <int kTokens>
  struct Pass {
    float values[kTokens][2];

    // Registers cannot be indexed, so this is a branch for each pass. The asm keeps it one.
    template <int kFrom = 0, int kSums>
    __device__ __forceinline__ void take(const float (&sums)[kSums], int first, float gain) {
      if constexpr (kFrom + 2 * kTokens < kSums) {
        if (first > 2 * kFrom) return take<kFrom + 2 * kTokens>(sums, first, gain);
      }
#pragma unroll
      for (int i = 0; i < 2 * kTokens; ++i) {
        asm volatile("mul.rn.f32 %0, %1, %2;"
                     : "=f"(values[i / 4 * 2 + i % 2][i / 2 % 2])
                     : "f"(sums[(kFrom + i) % kSums]), "f"(gain));
      }
    }

    __device__ __forceinline__ void scale(const float (&scales)[2], const float (&bias)[2]) {
#pragma unroll
      for (auto& pair : values) {
        for (int i = 0; i < 2; ++i) pair[i] = fmaf(pair[i], scales[i], bias[i]);
      }
    }

    // Of the first column, or without a gate of both. They take turns, which halves the code.
    __device__ __forceinline__ void activate(const Finish& finish) {
#pragma unroll 1
      for (int turn = 0; turn < 2; ++turn) {
        with_activation(finish.activation, [&](auto function) {
#pragma unroll
          for (auto& pair : values) pair[0] = function(pair[0]);
        });
        if (finish.gated) return;
#pragma unroll
        for (auto& pair : values) {
          const float done = pair[0];
          pair[0] = pair[1];
          pair[1] = done;
        }
      }
    }

    // One element of `out` for each token below `left`, made from its two values.
    template <class Make>
    __device__ __forceinline__ void write(void* out, uint64_t index, uint32_t stride, int left,
                                          const Make& make) const {
      auto* first = static_cast<decltype(make(0.0f, 0.0f))*>(out) + index;
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        const int token = i / 2 * 8 + i % 2;
        const auto element = make(values[i][0], values[i][1]);
        if (token < left) first[uint64_t{stride} * token] = element;
      }
    }
  };

  const RunProduct& product_;
  const Finish& finish_;
  const Job job_;
  float scales_[2];
};

}  // namespace ARCHFLAGS_NAMESPACE
