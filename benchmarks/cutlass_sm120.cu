// CUTLASS's NVFP4 GEMM for SM120, for instructions.py to count. It has the tile and the automatic
// schedules of CUTLASS's example 79a, and like ours it reads no C matrix.
// clang-format off
#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/device_kernel.h>
// clang-format on

using Operand = cutlass::nv_float4_t<cutlass::float_e2m1_t>;
using RowMajor = cutlass::layout::RowMajor;
using Arch = cutlass::arch::Sm120;
using Class = cutlass::arch::OpClassBlockScaledTensorOp;
using Tile = cute::Shape<cute::_128, cute::_128, cute::_128>;
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Arch, Class, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, void,
    RowMajor, 8, cutlass::bfloat16_t, RowMajor, 8,
    cutlass::epilogue::collective::EpilogueScheduleAuto>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Arch, Class, Operand, RowMajor, 32, Operand, cutlass::layout::ColumnMajor, 32, float, Tile,
    Cluster, cutlass::gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    cutlass::gemm::collective::KernelScheduleAuto>::CollectiveOp;
using Kernel =
    cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>;

template __global__ void cutlass::device_kernel<Kernel>(const __grid_constant__ Kernel::Params);
extern "C" __device__ const int shared_bytes = Kernel::SharedStorageSize;
