// From a matmul's arguments, as a caller gave them, to a problem that the variants can trust.
#pragma once

#include <cstddef>

#include "archflags_nvfp4/experts.h"
#include "archflags_nvfp4/matmul.h"
#include "common/experts.h"
#include "common/matmul.h"

namespace nvfp4::api {

constexpr size_t kElementBytes = 2;  // of bf16 and of fp16

// Whether the caller wants the size of the workspace or the result.
enum class Purpose { kMeasure, kRun };

Gemm checked(const nvfp4_gemm_args& args, Purpose purpose);
Linear checked(const nvfp4_linear_args& args, Purpose purpose);
GroupedGemm checked(const nvfp4_grouped_gemm_args& args, Purpose purpose);
GroupedLinear checked(const nvfp4_grouped_linear_args& args, Purpose purpose);
Experts checked(const nvfp4_experts_args& args, Purpose purpose);

}  // namespace nvfp4::api
