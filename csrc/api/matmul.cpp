#include "archflags_nvfp4/matmul.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>

#include "api/checks.h"
#include "api/device_scope.h"
#include "api/error.h"
#include "api/matmul_checks.h"
#include "api/select.h"
#include "api/which.h"

namespace nvfp4::api {
namespace {

// A problem with no outputs, or with K = 0, needs no variant.
bool needs_variant(const Gemm& p) { return p.a.rows > 0 && p.b.rows > 0 && p.a.cols > 0; }
bool needs_variant(const Linear& p) { return p.m > 0 && p.w.rows > 0 && p.w.cols > 0; }
bool needs_variant(const GroupedLinear& p) { return p.m > 0 && p.w[0].rows > 0; }
bool needs_variant(const Experts& p) { return p.pairs() > 0 && p.hidden() > 0 && p.inner() > 0; }
bool needs_variant(const GroupedGemm& p) {
  for (int g = 0; g < p.groups; ++g) {
    if (p.a[g].rows > 0 && p.b[g].rows > 0 && p.a[g].cols > 0) return true;
  }
  return false;
}

// The result for K = 0: the bias in every row, or zeros.
void fill(const nvfp4_call& call, void* out, int64_t m, int64_t n, const void* bias) {
  const size_t row = n * kElementBytes, total = m * row;
  if (total == 0) return;
  const DeviceScope scope(call.device);
  const auto stream = static_cast<cudaStream_t>(call.stream);
  if (bias == nullptr) return check_cuda(cudaMemsetAsync(out, 0, total, stream), "zeroing out");
  const auto copy = [&](size_t offset, const void* source, size_t bytes) {
    check_cuda(cudaMemcpyAsync(static_cast<char*>(out) + offset, source, bytes,
                               cudaMemcpyDeviceToDevice, stream),
               "copying the bias");
  };
  copy(0, bias, row);
  for (size_t done = row; done < total; done *= 2) copy(done, out, std::min(done, total - done));
}

void fill(const nvfp4_call& call, const Gemm& p) { fill(call, p.out, p.a.rows, p.b.rows, p.bias); }
void fill(const nvfp4_call& call, const Linear& p) { fill(call, p.out, p.m, p.w.rows, p.bias); }
void fill(const nvfp4_call&, const GroupedLinear&) {}  // it has no outputs
void fill(const nvfp4_call& call, const Experts& p) {
  fill(call, p.out, p.tokens, p.hidden(), nullptr);
}
void fill(const nvfp4_call& call, const GroupedGemm& p) {
  for (int g = 0; g < p.groups; ++g) fill(call, p.out[g], p.a[g].rows, p.b[g].rows, nullptr);
}

template <class Problem>
auto judge(const Problem& problem) {
  return [&problem](const MatmulVariant<Problem>& variant) {
    if (const char* reason = variant.rejects(problem)) return Opinion{reason};
    return Opinion{nullptr, variant.defers ? variant.defers(problem) : nullptr};
  };
}

constexpr std::string_view kFp8 = "linear_fp8";

// The op whose variant takes a call. linear_fp8 is a shortcut that few GPUs have. It hands linear
// what it cannot take, and what it prefers not to if linear can take that.
template <class Problem>
const char* op_for(const char* op, const Problem& problem, int gpu, const char* forced) {
  if constexpr (std::is_same_v<Problem, Linear>) {
    if (op != kFp8 || (forced && *forced)) return op;
    using Variant = MatmulVariant<Linear>;
    const auto able = archflags::select<Variant>(
        op, gpu, nullptr, [&](const Variant& variant) { return variant.rejects(problem); });
    if (!able) return "linear";
    const bool defers = judge(problem)(*able.entry).defers != nullptr;
    if (defers && choose<Variant>("linear", gpu, nullptr, judge(problem))) return "linear";
  }
  return op;
}

template <class Args>
Verdicts which(const Question& question) {
  require(question.args != nullptr, "args is null; pass the address of the op's arguments");
  const auto problem = checked(*static_cast<const Args*>(question.args), Purpose::kMeasure);
  using Variant = MatmulVariant<std::remove_const_t<decltype(problem)>>;
  if (!needs_variant(problem)) {
    return verdicts<Variant>(
        question, [](const Variant&) { return Opinion{"an empty product needs no kernel"}; });
  }
  const bool handed_on = op_for(question.op, problem, question.gpu, question.forced) != question.op;
  return verdicts<Variant>(question, judge(problem), handed_on);
}

// Returns the size of the workspace.
template <class Args>
size_t dispatch(const char* op, const nvfp4_call* call, const Args* args, Purpose purpose) {
  require(call != nullptr && args != nullptr, "call or args is null; pass the address of each");
  auto problem = checked(*args, purpose);
  if (!needs_variant(problem)) {
    if (purpose == Purpose::kRun) fill(*call, problem);
    return 0;
  }
  const DeviceScope scope(call->device);
  problem.device = scope.device();
  problem.stream = static_cast<cudaStream_t>(call->stream);
  problem.workspace = call->workspace;
  op = op_for(op, problem, problem.device.capability, call->variant);
  const auto& variant =
      select<MatmulVariant<decltype(problem)>>(op, problem.device, *call, judge(problem));
  const size_t bytes = variant.workspace_bytes(problem);
  if (purpose == Purpose::kRun) {
    check_workspace(*call, bytes);
    check_cuda(variant.launch(problem), "launching ", op);
  }
  return bytes;
}

template <class Args>
nvfp4_status measure(const char* op, const nvfp4_call* call, const Args* args, size_t* bytes) {
  return guarded([&] {
    require(bytes != nullptr, "bytes is null; pass the address of a size_t");
    *bytes = dispatch(op, call, args, Purpose::kMeasure);
  });
}

template <class Args>
nvfp4_status run(const char* op, const nvfp4_call* call, const Args* args) {
  return guarded([&] { dispatch(op, call, args, Purpose::kRun); });
}

}  // namespace

std::optional<Verdicts> which_matmul(const Question& question) {
  const std::string_view op = question.op;
  if (op == "gemm") return which<nvfp4_gemm_args>(question);
  if (op == "linear" || op == kFp8) return which<nvfp4_linear_args>(question);
  if (op == "grouped_gemm") return which<nvfp4_grouped_gemm_args>(question);
  if (op == "grouped_linear") return which<nvfp4_grouped_linear_args>(question);
  if (op == "experts") return which<nvfp4_experts_args>(question);
  return std::nullopt;
}

}  // namespace nvfp4::api

using nvfp4::api::measure;
using nvfp4::api::run;

nvfp4_status nvfp4_gemm_workspace(const nvfp4_call* call, const nvfp4_gemm_args* args,
                                  size_t* bytes) {
  return measure("gemm", call, args, bytes);
}

nvfp4_status nvfp4_gemm(const nvfp4_call* call, const nvfp4_gemm_args* args) {
  return run("gemm", call, args);
}

nvfp4_status nvfp4_linear_workspace(const nvfp4_call* call, const nvfp4_linear_args* args,
                                    size_t* bytes) {
  return measure("linear", call, args, bytes);
}

nvfp4_status nvfp4_linear(const nvfp4_call* call, const nvfp4_linear_args* args) {
  return run("linear", call, args);
}

nvfp4_status nvfp4_linear_fp8_workspace(const nvfp4_call* call, const nvfp4_linear_args* args,
                                        size_t* bytes) {
  return measure("linear_fp8", call, args, bytes);
}

nvfp4_status nvfp4_linear_fp8(const nvfp4_call* call, const nvfp4_linear_args* args) {
  return run("linear_fp8", call, args);
}

nvfp4_status nvfp4_grouped_gemm_workspace(const nvfp4_call* call,
                                          const nvfp4_grouped_gemm_args* args, size_t* bytes) {
  return measure("grouped_gemm", call, args, bytes);
}

nvfp4_status nvfp4_grouped_gemm(const nvfp4_call* call, const nvfp4_grouped_gemm_args* args) {
  return run("grouped_gemm", call, args);
}

nvfp4_status nvfp4_grouped_linear_workspace(const nvfp4_call* call,
                                            const nvfp4_grouped_linear_args* args, size_t* bytes) {
  return measure("grouped_linear", call, args, bytes);
}

nvfp4_status nvfp4_grouped_linear(const nvfp4_call* call, const nvfp4_grouped_linear_args* args) {
  return run("grouped_linear", call, args);
}

nvfp4_status nvfp4_experts_workspace(const nvfp4_call* call, const nvfp4_experts_args* args,
                                     size_t* bytes) {
  return measure("experts", call, args, bytes);
}

nvfp4_status nvfp4_experts(const nvfp4_call* call, const nvfp4_experts_args* args) {
  return run("experts", call, args);
}
