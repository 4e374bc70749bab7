// Which problems the sm100 variants take, and with which tile. Needs no CUTLASS.
#pragma once

#include <cstdint>

#include "common/format.h"
#include "common/matmul.h"

namespace nvfp4::sm100 {

constexpr int kBlockTileRows = 128;

// A grid's second dimension holds 65,535 blocks, and the large tile rounds up to pairs of them.
constexpr int64_t kMaxRows = int64_t{65534} * kBlockTileRows;

// TMA needs rows of whole 16-byte units. This much is CUTLASS's own can_implement.
inline const char* rejects_shape(int64_t n, int64_t k) {
  if (k % 32 != 0) return "K is not a multiple of 32";
  if (n % 8 != 0) return "N is not a multiple of 8";
  return nullptr;
}

// The rest is what CUTLASS assumes and does not check.
inline const char* rejects_product(const nvfp4_tensor& a, const nvfp4_tensor& b, const void* out) {
  if (const char* reason = rejects_shape(b.rows, b.cols)) return reason;
  for (const nvfp4_tensor* operand : {&a, &b}) {
    if (operand->rows > kMaxRows) return "M or N is above 8,388,352";
    // CUTLASS's scale layout has 32-bit strides.
    if (scales_bytes(NVFP4_LAYOUT_SWIZZLED, operand->rows, operand->cols) > INT32_MAX) {
      return "an operand has 2 GiB of scales or more";
    }
  }
  if (reinterpret_cast<uintptr_t>(out) % 16 != 0) return "the output is not aligned to 16 bytes";
  return nullptr;
}

inline const char* rejects_splits(const MatmulLaunch& launch) {
  return launch.splits > 1 ? "it does not split K" : nullptr;
}

inline const char* rejects_gemm(const Gemm& problem) {
  if (const char* reason = rejects_splits(problem)) return reason;
  return rejects_product(problem.a, problem.b, problem.out);
}

// CUTLASS never sees a group without a product, so such a group may have any shape.
inline bool has_product(const GroupedGemm& problem, int group) {
  return problem.a[group].rows > 0 && problem.b[group].rows > 0 && problem.a[group].cols > 0;
}

inline const char* rejects_grouped_gemm(const GroupedGemm& problem) {
  const char* reason = rejects_splits(problem);
  for (int group = 0; group < problem.groups && !reason; ++group) {
    if (!has_product(problem, group)) continue;
    reason = rejects_product(problem.a[group], problem.b[group], problem.out[group]);
  }
  return reason;
}

// The large tile loads half as many bytes for each product, but makes half as many blocks. It pays
// once both blocks of a pair have rows and the small tile would need more than one wave.
inline bool wants_large_tile(const Gemm& problem) {
  const int64_t down = ceil_div(problem.a.rows, kBlockTileRows);
  const int64_t across = ceil_div(problem.b.rows, kBlockTileRows);
  return down > 1 && down * across > problem.device.multiprocessors;
}

}  // namespace nvfp4::sm100
