#include "api/matmul_checks.h"

#include <algorithm>

#include "api/checks.h"
#include "api/error.h"

namespace nvfp4::api {
namespace {

// Far above any GPU's memory, and low enough that no size of a workspace overflows.
constexpr int64_t kMaxOutputs = int64_t{1} << 40;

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

void check_weight(const char* name, const nvfp4_tensor& w, bool may_be_packed) {
  check_tensor(name, &w, may_be_packed);
  require(!w.rht, name, " carries the random Hadamard transform and x cannot; quantize ", name,
          " without it");
}

void check_stack(const char* name, const nvfp4_tensor& stack, int64_t experts, int64_t rows) {
  require(stack.layout != NVFP4_LAYOUT_LINEAR, name,
          " has row-major scales; swizzle them, or pack it");
  const int64_t padded = round_up(rows, NVFP4_EXPERT_ROWS);
  require(stack.rows == experts * padded, name, " has ", stack.rows, " rows; it must have ",
          experts * padded, ", for ", experts, " experts of ", rows, " rows, each padded to ",
          padded);
}

void check_routing(const nvfp4_experts_args& args) {
  require(args.top >= 0 && args.tokens * args.top <= kMaxExtent, "there are ", args.tokens,
          " tokens with ", args.top, " experts each; one call takes from 0 to ", kMaxExtent,
          " such pairs");
  require(args.id_bytes == 4 || args.id_bytes == 8, "id_bytes is ", args.id_bytes,
          "; pass 4 for int32_t ids or 8 for int64_t");
  const int32_t type = args.weights_dtype;
  require(type == NVFP4_BF16 || type == NVFP4_FP16 || type == NVFP4_FP32, "weights_dtype is ", type,
          "; use NVFP4_BF16, NVFP4_FP16 or NVFP4_FP32");
  if (args.tokens * args.top == 0) return;
  check_pointer("topk_ids", args.topk_ids, args.id_bytes);
  check_pointer("topk_weights", args.topk_weights,
                type == NVFP4_FP32 ? sizeof(float) : kElementBytes);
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

}  // namespace

Gemm checked(const nvfp4_gemm_args& args, Purpose purpose) {
  check_operands(args.a, args.b);
  check_bias(args.bias);
  check_output("out", args.out, args.a.rows, args.b.rows, purpose);
  Gemm problem = {{}, args.a, args.b, args.bias, args.out, check_dtype(args.dtype)};
  problem.splits = check_splits(args.splits);
  return problem;
}

Linear checked(const nvfp4_linear_args& args, Purpose purpose) {
  check_weight("w", args.w, /*may_be_packed=*/true);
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
    check_weight("w", w, /*may_be_packed=*/false);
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

Experts checked(const nvfp4_experts_args& args, Purpose purpose) {
  require(args.experts >= 1 && args.experts <= NVFP4_MAX_GROUPS, "there are ", args.experts,
          " experts; a layer has from 1 to ", NVFP4_MAX_GROUPS);
  check_weight("gate_up", args.gate_up, /*may_be_packed=*/true);
  check_weight("down", args.down, /*may_be_packed=*/true);
  const int64_t hidden = args.gate_up.cols, inner = args.down.cols;
  check_stack("gate_up", args.gate_up, args.experts, args.gated ? 2 * inner : inner);
  check_stack("down", args.down, args.experts, hidden);
  const Experts problem = {{}, args};
  require(args.gate_up.layout == args.down.layout,
          "only one of gate_up and down is packed; pack both, or neither");
  require(!(problem.is_packed() && args.quantize_input),
          "the weights are packed, and quantize_input needs them as they were; unpack them");
  require(args.activation >= NVFP4_SILU && args.activation <= NVFP4_RELU2, "activation is ",
          args.activation, "; use NVFP4_SILU, NVFP4_GELU, NVFP4_GELU_TANH or NVFP4_RELU2");
  check_dtype(args.dtype);
  check_activations(args.x, args.tokens, hidden);
  check_routing(args);
  if (args.input_scales) check_pointer("input_scales", args.input_scales, alignof(float));
  check_output("the experts' results", nullptr, problem.pairs(),
               std::max<int64_t>(hidden, problem.gate_up_rows()), Purpose::kMeasure);
  check_output("out", args.out, args.tokens, hidden, purpose);
  return problem;
}

}  // namespace nvfp4::api
