// CUTLASS's NVFP4 GEMM as its examples configure it, with the smallest tile. ARCH is Sm100 or
// Sm120.
// clang-format off
#include <cutlass/cutlass.h>
#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/device_kernel.h>
// clang-format on

using Arch = cutlass::arch::ARCH;
using Op = cutlass::arch::OpClassBlockScaledTensorOp;
using Fp4 = cutlass::nv_float4_t<cutlass::float_e2m1_t>;
using Rows = cutlass::layout::RowMajor;
using Tile = cute::Shape<cute::_128, cute::_128, cute::_128>;
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Arch, Op, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, void,
    Rows, 8, cutlass::bfloat16_t, Rows, 8,
    cutlass::epilogue::collective::EpilogueScheduleAuto>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Arch, Op, Fp4, Rows, 32, Fp4, cutlass::layout::ColumnMajor, 32, float, Tile, Cluster,
    cutlass::gemm::collective::StageCount<2>,
    cutlass::gemm::collective::KernelScheduleAuto>::CollectiveOp;
using Gemm =
    cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue, void>;

void* kernel() { return reinterpret_cast<void*>(cutlass::device_kernel<Gemm>); }
