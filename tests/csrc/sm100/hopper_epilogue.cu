// The sm100 variants' visitor tree behind a Hopper bf16 mainloop. CUTLASS uses the same nodes on
// both GPUs, so this runs the one piece of those kernels' device code that is ours.
// Its tensor maps go through our encoder too.
// clang-format off
#include "sm100/tensor_map.h"
#include <cute/tensor.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
// clang-format on

#include "sm100/epilogue.h"

namespace {

using namespace nvfp4::sm100;
using cutlass::bfloat16_t;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

using Tile = cute::Shape<cute::_128, cute::_128, cute::_64>;
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float,
    float, void, RowMajor, 8, OutputBits, RowMajor, 8,
    cutlass::epilogue::TmaWarpSpecializedCooperative, DenseFusion<Tile>>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, bfloat16_t, RowMajor, 8, bfloat16_t, ColumnMajor, 8, float, Tile,
    Cluster, cutlass::gemm::collective::StageCount<2>,
    cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
    cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>>;

}  // namespace

extern "C" bool multiply(const bfloat16_t* a, const bfloat16_t* b, const float* a_scale,
                         const float* b_scale, OutputBits* out, const OutputBits* added, int m,
                         int n, int k, nvfp4_dtype dtype) {
  Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                            {m, n, k, 1},
                            {a, {k, {}, 0}, b, {k, {}, 0}},
                            {{}, nullptr, {}, out, {n, {}, 0}}};
  auto& [alpha, bias, finish] = arguments.epilogue.thread;
  alpha.scalar_ptrs[0] = a_scale;
  alpha.scalar_ptrs[1] = b_scale;
  bias.ptr_row = added;
  finish.dtype = dtype;
  return Gemm()(arguments) == cutlass::Status::kSuccess;
}
