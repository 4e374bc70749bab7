#include "archflags_nvfp4/matmul.h"

#include <algorithm>
#include <string>
#include <type_traits>

#include "api/checks.h"
#include "api/device_scope.h"
#include "api/error.h"
#include "api/select.h"
#include "api/which.h"
#include "common/matmul.h"

namespace nvfp4::api {
namespace {

constexpr size_t kElementBytes = 2;  // of bf16 and of fp16

// Far above any GPU's memory, and low enough that no size of a workspace overflows.
constexpr int64_t kMaxOutputs = int64_t{1} << 40;

// Whether the caller wants the size of the workspace or the result.
enum class Purpose { kMeasure, kRun };

nvfp4_dtype check_dtype(int32_t dtype) {
  require(dtype == NVFP4_BF16 || dtype == NVFP4_FP16, "dtype is ", dtype,
          "; use NVFP4_BF16 or NVFP4_FP16");
  return static_cast<nvfp4_dtype>(dtype);
}

int check_splits(int32_t splits) {
  require(splits >= 0, "splits is ", splits, "; pass a count of slices, or 0 to have it chosen");
  return splits;
}

void check_groups(int32_t groups, int32_t least) {
  require(groups >= least && groups <= NVFP4_MAX_GROUPS, "there are ", groups,
          " groups; one call takes from ", least, " to ", NVFP4_MAX_GROUPS);
}

void check_output(const char* name, const void* out, int64_t m, int64_t n, Purpose purpose) {
  require(m * n <= kMaxOutputs, name, " would be ", m, " x ", n, "; the limit is ", kMaxOutputs,
          " values");
  if (m * n > 0 && purpose == Purpose::kRun) check_pointer(name, out, 16);
}

void check_bias(const void* bias) {
  if (bias != nullptr) check_pointer("bias", bias, kElementBytes);
}

void check_operands(const nvfp4_tensor& a, const nvfp4_tensor& b) {
  check_tensor("a", &a);
  check_tensor("b", &b);
  require(a.cols == b.cols, "a is ", a.rows, " x ", a.cols, " and b is ", b.rows, " x ", b.cols,
          "; a @ b.T needs the same number of columns in both");
  require(!a.rht == !b.rht, "only ", a.rht ? "a" : "b",
          " carries the random Hadamard transform; quantize both operands with it, or neither");
}

void check_weight(const nvfp4_tensor& w, bool may_be_packed) {
  check_tensor("w", &w, may_be_packed);
  require(!w.rht, "w carries the random Hadamard transform and x cannot; quantize w without it");
}

void check_activations(const void* x, int64_t m, int64_t k) {
  check_shape("x", m, k);
  if (m * k > 0) check_pointer("x", x, 16);
}

template <class Check>
void for_each_group(int groups, const Check& check) {
  for (int group = 0; group < groups; ++group) {
    try {
      check(group);
    } catch (const Error& error) {
      fail(error.status, "group ", group, ": ", error.what());
    }
  }
}

Gemm checked(const nvfp4_gemm_args& args, Purpose purpose) {
  check_operands(args.a, args.b);
  check_bias(args.bias);
  check_output("out", args.out, args.a.rows, args.b.rows, purpose);
  Gemm problem = {{}, args.a, args.b, args.bias, args.out, check_dtype(args.dtype)};
  problem.splits = check_splits(args.splits);
  return problem;
}

Linear checked(const nvfp4_linear_args& args, Purpose purpose) {
  check_weight(args.w, /*may_be_packed=*/true);
  check_activations(args.x, args.m, args.w.cols);
  check_bias(args.bias);
  check_output("out", args.out, args.m, args.w.rows, purpose);
  Linear problem = {{}, args.x, args.m, args.w, args.bias, args.out, check_dtype(args.dtype)};
  problem.splits = check_splits(args.splits);
  return problem;
}

GroupedGemm checked(const nvfp4_grouped_gemm_args& args, Purpose purpose) {
  static void* const kNoOutputs[NVFP4_MAX_GROUPS] = {};
  check_groups(args.groups, 0);
  void* const* out = purpose == Purpose::kMeasure && !args.out ? kNoOutputs : args.out;
  require(args.groups == 0 || (args.a && args.b && out),
          "a, b or out is null; each is a host array with one element per group");
  for_each_group(args.groups, [&](int g) {
    check_operands(args.a[g], args.b[g]);
    check_output("out", out[g], args.a[g].rows, args.b[g].rows, purpose);
  });
  return {{}, args.groups, args.a, args.b, out, check_dtype(args.dtype)};
}

GroupedLinear checked(const nvfp4_grouped_linear_args& args, Purpose purpose) {
  check_groups(args.groups, 1);
  require(args.w != nullptr, "w is null; it is a host array with one element per group");
  const nvfp4_tensor& first = args.w[0];
  for_each_group(args.groups, [&](int g) {
    const nvfp4_tensor& w = args.w[g];
    check_weight(w, /*may_be_packed=*/false);
    require(w.rows == first.rows && w.cols == first.cols, "w is ", w.rows, " x ", w.cols,
            " but the first is ", first.rows, " x ", first.cols, "; all must have one shape");
    require(w.layout == first.layout, "w and the first weight differ in their scale layout; ",
            "quantize all with the same one");
  });
  check_activations(args.x, args.m, first.cols);
  check_pointer("group_sizes", args.group_sizes, alignof(int32_t));
  check_bias(args.bias);
  check_output("out", args.out, args.m, first.rows, purpose);
  const nvfp4_dtype dtype = check_dtype(args.dtype);
  return {{}, args.x, args.m, args.groups, args.w, args.group_sizes, args.bias, args.out, dtype};
}

// A problem with no outputs, or with K = 0, needs no variant.
bool needs_variant(const Gemm& p) { return p.a.rows > 0 && p.b.rows > 0 && p.a.cols > 0; }
bool needs_variant(const Linear& p) { return p.m > 0 && p.w.rows > 0 && p.w.cols > 0; }
bool needs_variant(const GroupedLinear& p) { return p.m > 0 && p.w[0].rows > 0; }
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

template <class Args>
Verdicts which(const Question& question) {
  require(question.args != nullptr, "args is null; pass the address of the op's arguments");
  const auto problem = checked(*static_cast<const Args*>(question.args), Purpose::kMeasure);
  using Variant = MatmulVariant<std::remove_const_t<decltype(problem)>>;
  if (needs_variant(problem)) return verdicts<Variant>(question, judge(problem));
  return verdicts<Variant>(
      question, [](const Variant&) { return Opinion{"an empty product needs no kernel"}; });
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
  if (op == "linear") return which<nvfp4_linear_args>(question);
  if (op == "grouped_gemm") return which<nvfp4_grouped_gemm_args>(question);
  if (op == "grouped_linear") return which<nvfp4_grouped_linear_args>(question);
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
