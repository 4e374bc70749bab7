#include "archflags_nvfp4/quantize.h"

#include <algorithm>

#include "api/checks.h"
#include "api/device_scope.h"
#include "api/error.h"
#include "api/select.h"
#include "api/which.h"
#include "common/quantize.h"

using namespace nvfp4;
using namespace nvfp4::api;

namespace {

// Every variant runs every mode, so that no mode depends on which GPU this is.
constexpr auto accept_all = [](const auto&) { return Opinion{}; };

// Keeps the kernels' counts of tiles and thread blocks within 31 bits.
constexpr int64_t kMaxElements = int64_t{1} << 38;

void check_size(const char* name, int64_t rows, int64_t cols) {
  require(rows * cols <= kMaxElements, name, " is ", rows, " x ", cols, "; the limit is ",
          kMaxElements, " values, so convert it in parts");
}

nvfp4_dtype checked_dtype(const char* name, int32_t dtype) {
  require(dtype == NVFP4_BF16 || dtype == NVFP4_FP16 || dtype == NVFP4_FP32, name, " has dtype ",
          dtype, "; use NVFP4_BF16, NVFP4_FP16 or NVFP4_FP32");
  return static_cast<nvfp4_dtype>(dtype);
}

QuantizeOutput checked_output(const char* name, const nvfp4_tensor* out, int64_t rows, int64_t cols,
                              bool square_blocks) {
  if (out == nullptr) return {};
  require(out->rows == rows && out->cols == cols, name, " is ", out->rows, " x ", out->cols,
          "; for this x it must be ", rows, " x ", cols);
  check_tensor(name, out);
  check_pointer("global_scale", out->global_scale, alignof(float));  // written even if x is empty
  require(!square_blocks || rows % kBlock == 0, name, " has ", rows,
          " rows; for 16 x 16 blocks, pad it to ", round_up(rows, kBlock));
  return {out->data, out->scales, out->global_scale, nullptr, out->rht != 0};
}

// Checks and fills in everything but the splits and the place of a measured amax.
template <class Problem>
void describe(Problem& problem, const nvfp4_matrix* x, const nvfp4_quantize_options* given,
              const nvfp4_tensor* rowwise, const nvfp4_tensor* columnwise) {
  const nvfp4_quantize_options options = given ? *given : nvfp4_quantize_options{};
  require(x != nullptr, "x is null; pass the address of an nvfp4_matrix");
  require(rowwise || columnwise, "rowwise and columnwise are both null; pass at least one");
  require(!rowwise || !columnwise || rowwise->layout == columnwise->layout,
          "rowwise and columnwise differ in layout; give them the same, or make two calls");
  problem.square_blocks = options.square_blocks != 0;
  problem.out[kRowwise] =
      checked_output("rowwise", rowwise, x->rows, x->cols, problem.square_blocks);
  problem.out[kColumnwise] =
      checked_output("columnwise", columnwise, x->cols, x->rows, problem.square_blocks);
  problem.layout = static_cast<nvfp4_layout>((rowwise ? rowwise : columnwise)->layout);

  check_size("x", x->rows, x->cols);
  problem.dtype = checked_dtype("x", x->dtype);
  require(x->stride >= 0 && x->stride <= kMaxElements, "x has stride ", x->stride,
          "; give the number of elements from one row to the next");
  require(x->stride != 0 || x->rows <= 1 || x->cols == 0,
          "x has stride 0; for a contiguous matrix, set it to ", x->cols);
  if (x->rows * x->cols > 0) check_pointer("x.data", x->data, element_bytes(problem.dtype));
  problem.x = static_cast<const char*>(x->data);
  problem.cols = x->cols;
  problem.row_bytes = x->rows > 1 ? x->stride * element_bytes(problem.dtype) : 0;
  problem.aligned = (reinterpret_cast<uintptr_t>(x->data) | problem.row_bytes) % 16 == 0;

  if (options.seed) check_pointer("seed", options.seed, alignof(uint64_t));
  if (options.amax) check_pointer("amax", options.amax, alignof(float));
  problem.seed = options.seed;
  problem.measure = options.amax == nullptr;
  // A kernel writes amax only when it measures.
  for (QuantizeOutput& out : problem.out) out.amax = const_cast<float*>(options.amax);
}

Quantize rowwise_problem(const nvfp4_matrix* x, const float* amax, const nvfp4_tensor* rowwise) {
  require(rowwise != nullptr, "rowwise is null; pass the address of an nvfp4_tensor");
  const nvfp4_quantize_options options = {amax, nullptr, 0};
  Quantize problem{};
  describe(problem, x, &options, rowwise, nullptr);
  return problem;
}

SplitStart after(const SplitStart& start, uint32_t rows) {
  return {start.row + rows, start.tiles_down + ceil_div(rows, kSwizzleRows),
          start.tiles_across + ceil_div(rows, kSwizzleBlocks * kBlock)};
}

template <int kMaxSplits>
void run(const char* op, QuantizeProblem<kMaxSplits>& problem, const int64_t* splits, int count,
         const nvfp4_call* call) {
  require(call != nullptr, "call is null; pass the address of an nvfp4_call");
  const size_t amax_bytes = problem.measure ? NVFP4_QUANTIZE_WORKSPACE_BYTES(count) : 0;
  check_workspace(*call, amax_bytes);
  const DeviceScope scope(call->device);
  const auto stream = static_cast<cudaStream_t>(call->stream);
  const auto& variant =
      select<ConvertVariant<QuantizeProblem<kMaxSplits>>>(op, scope.device(), *call, accept_all);

  if (amax_bytes > 0) {
    problem.out[kRowwise].amax = static_cast<float*>(call->workspace);
    problem.out[kColumnwise].amax = problem.out[kRowwise].amax + count;
    check_cuda(cudaMemsetAsync(call->workspace, 0, amax_bytes, stream), "clearing amax");
  }
  problem.start[0] = {};
  for (int done = 0; done < count; done += problem.splits) {
    problem.splits = std::min(count - done, kMaxSplits);
    for (int i = 0; i < problem.splits; ++i) {
      problem.start[i + 1] = after(problem.start[i], splits[done + i]);
    }
    check_cuda(variant.launch(problem, stream), "launching ", op);
    problem.start[0] = problem.start[problem.splits];
    for (QuantizeOutput& out : problem.out) {
      if (out.wanted()) out.global_scale += problem.splits;
      if (problem.measure) out.amax += problem.splits;
    }
  }
}

void check_splits(const int64_t* splits, int32_t count, int64_t rows) {
  require(count >= 0, "count is ", count, "; pass the number of splits");
  require(count == 0 || splits != nullptr, "splits is null; pass a host array of row counts");
  int64_t total = 0;
  for (int i = 0; i < count; ++i) {
    require(splits[i] >= 0 && splits[i] <= rows && splits[i] % kBlock == 0, "split ", i, " has ",
            splits[i], " rows; each must be a multiple of ", kBlock, " from 0 to ", rows);
    total += splits[i];
  }
  require(total == rows, "the splits add up to ", total, " rows; they must cover x's ", rows);
}

}  // namespace

std::optional<Verdicts> nvfp4::api::which_converter(const Question& question) {
  const std::string_view op = question.op;
  if (op == "quantize") return verdicts<ConvertVariant<Quantize>>(question, accept_all);
  if (op == "split_quantize") return verdicts<ConvertVariant<SplitQuantize>>(question, accept_all);
  if (op == "dequantize") return verdicts<ConvertVariant<Dequantize>>(question, accept_all);
  return std::nullopt;
}

nvfp4_status nvfp4_quantize(const nvfp4_call* call, const nvfp4_matrix* x,
                            const nvfp4_quantize_options* options, const nvfp4_tensor* rowwise,
                            const nvfp4_tensor* columnwise) {
  return guarded([&] {
    Quantize problem{};
    describe(problem, x, options, rowwise, columnwise);
    run("quantize", problem, &x->rows, 1, call);
  });
}

nvfp4_status nvfp4_quantize_scaled(const nvfp4_call* call, const nvfp4_matrix* x,
                                   const float* scale, int32_t is_divisor,
                                   const nvfp4_tensor* rowwise) {
  return guarded([&] {
    check_pointer("scale", scale, alignof(float));
    Quantize problem = rowwise_problem(x, scale, rowwise);
    problem.calibration = is_divisor ? Calibration::kDivisor : Calibration::kGlobalScale;
    run("quantize", problem, &x->rows, 1, call);
  });
}

nvfp4_status nvfp4_quantize_searched(const nvfp4_call* call, const nvfp4_matrix* x,
                                     const float* amax, const nvfp4_tensor* rowwise) {
  return guarded([&] {
    Quantize problem = rowwise_problem(x, amax, rowwise);
    problem.search = true;
    run("quantize", problem, &x->rows, 1, call);
  });
}

nvfp4_status nvfp4_split_quantize(const nvfp4_call* call, const nvfp4_matrix* x,
                                  const int64_t* splits, int32_t count,
                                  const nvfp4_quantize_options* options,
                                  const nvfp4_tensor* rowwise, const nvfp4_tensor* columnwise) {
  return guarded([&] {
    SplitQuantize problem{};
    describe(problem, x, options, rowwise, columnwise);
    check_splits(splits, count, x->rows);
    run("split_quantize", problem, splits, count, call);
  });
}

nvfp4_status nvfp4_dequantize(const nvfp4_call* call, const nvfp4_tensor* q,
                              const nvfp4_dequantize_options* options, void* out, int32_t dtype) {
  return guarded([&] {
    require(call != nullptr, "call is null; pass the address of an nvfp4_call");
    check_tensor("q", q);
    check_size("q", q->rows, q->cols);
    const Dequantize problem{*q, options && options->transpose, options && options->divide, out,
                             checked_dtype("out", dtype)};
    const bool empty = q->rows == 0 || q->cols == 0;
    if (!empty) check_pointer("out", out, 16);
    const DeviceScope scope(call->device);
    const auto& variant =
        select<ConvertVariant<Dequantize>>("dequantize", scope.device(), *call, accept_all);
    if (empty) return;
    check_cuda(variant.launch(problem, static_cast<cudaStream_t>(call->stream)),
               "launching dequantize");
  });
}
