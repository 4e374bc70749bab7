// The host's view of the sm100 variants, for ctypes: the shipped argument builders and kernel
// types, with a recorder in place of the driver. The host compiler builds it, so no device code is
// instantiated.
#include <cuda.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#include <cstring>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

// CUTLASS's headers mention these device functions. Nothing here calls them, so none is defined.
void __syncthreads();
void __syncwarp();
namespace cutlass::arch {
int SmId();
}

// Its wmma header needs types that only nvcc has, and it is switched on by nvcc's version.
#pragma push_macro("__CUDACC_VER_MAJOR__")
#undef __CUDACC_VER_MAJOR__
#include <cutlass/arch/wmma.h>
#pragma pop_macro("__CUDACC_VER_MAJOR__")

// The driver that the tests pretend to have. Version 0 refuses every tensor map.
static int driver_version = 13000;
#define cudaDriverGetVersion(version) (*(version) = driver_version)

#include "sm100/dense_arguments.h"
#include "sm100/grouped_arguments.h"
#include "sm100/rules.h"

using namespace nvfp4;
using namespace nvfp4::sm100;

enum Tile : int32_t { kSmall, kLarge, kGrouped };

// A dense product is one group.
struct Request {
  Tile tile;
  int32_t groups;
  const nvfp4_tensor* a;
  const nvfp4_tensor* b;
  void* const* out;
  void* workspace;
  int32_t splits;
  int32_t multiprocessors;
};

namespace {

using Plan = GroupedPlan<GroupedTile::Kernel>;

std::ostringstream tensor_maps;

MatmulLaunch launch_of(const Request& r) {
  return {{0, 100, r.multiprocessors, 0}, nullptr, r.workspace, r.splits};
}
Gemm dense(const Request& r) { return {launch_of(r), *r.a, *r.b, nullptr, *r.out, NVFP4_BF16}; }
GroupedGemm grouped(const Request& r) {
  return {launch_of(r), r.groups, r.a, r.b, r.out, NVFP4_BF16};
}

// Calls `use(tile, arguments, cutlass_workspace)` with what the launch would pass.
template <class Use>
void with_arguments(const Request& r, Use use) {
  if (r.tile == kSmall) use(SmallTile{}, dense_arguments<SmallTile::Kernel>(dense(r)), nullptr);
  if (r.tile == kLarge) use(LargeTile{}, dense_arguments<LargeTile::Kernel>(dense(r)), nullptr);
  if (r.tile == kGrouped) {
    const Plan plan(grouped(r));
    for (size_t i = 0; i < plan.groups.size(); ++i) describe(plan.arrays, i, plan.groups[i]);
    use(GroupedTile{}, plan.arguments, plan.cutlass_workspace);
  }
}

// A grouped kernel has an array of what a dense one has a single value of.
ScaleLayout first_of(const ScaleLayout& layout) { return layout; }
ScaleLayout first_of(const ScaleLayout* layouts) { return *layouts; }

template <class T>
std::string list(const T* values, size_t count) {
  std::string text = "[";
  for (size_t i = 0; i < count; ++i) text += (i ? "," : "") + std::to_string(values[i]);
  return text + "]";
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  const int bits = type == CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B ? 4
                   : type == CU_TENSOR_MAP_DATA_TYPE_UINT16     ? 16
                                                                : 0;
  tensor_maps << "{'address':" << reinterpret_cast<uintptr_t>(address) << ",'bits':" << bits
              << ",'extents':" << list(extents, rank) << ",'strides':" << list(strides, rank - 1)
              << ",'box':" << list(box, rank) << "},";
  std::memset(map, 0xFF, sizeof(*map));
  return driver_version ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

extern "C" {

const char* rejects(const Request* r) {
  return r->tile == kGrouped ? rejects_grouped_gemm(grouped(*r)) : rejects_gemm(dense(*r));
}

bool takes_large_tile(const Request* r) { return wants_large_tile(dense(*r)); }

size_t workspace_bytes(const Request* r) {
  return r->tile == kGrouped ? Plan(grouped(*r)).workspace_bytes : 0;
}

bool can_implement(const Request* r) {
  bool answer = false;
  with_arguments(*r, [&](auto tile, const auto& arguments, void*) {
    answer = decltype(tile)::Kernel::can_implement(arguments);
  });
  return answer;
}

// The offset of every scale of `a` (or `b`), by CUTLASS's layout and by ours. Returns the size,
// or -1 if the layout that we pass is not the one that CUTLASS derives.
int64_t scale_offsets(const Request* r, bool of_b, int64_t* theirs, int64_t* ours) {
  ScaleLayout layout;
  with_arguments(*r, [&](auto, const auto& arguments, void*) {
    layout = first_of(of_b ? arguments.mainloop.layout_SFB : arguments.mainloop.layout_SFA);
  });
  const nvfp4_tensor& operand = of_b ? *r->b : *r->a;
  const Shape3 shape(r->a->rows, r->b->rows, operand.cols);
  if (!(layout == (of_b ? ScaleConfig::tile_atom_to_shape_SFB(shape)
                        : ScaleConfig::tile_atom_to_shape_SFA(shape)))) {
    return -1;
  }
  const int blocks = operand.cols / kBlock;
  for (int row = 0; row < operand.rows; ++row) {
    for (int block = 0; block < blocks; ++block) {
      *theirs++ = layout(row, block * kBlock + block % kBlock, 0);
      *ours++ = scale_offset(NVFP4_LAYOUT_SWIZZLED, row, block, blocks);
    }
  }
  return cute::cosize(layout);
}

// The launch and its tensor maps, as a Python literal.
const char* describe_launch(const Request* r, int version) {
  std::ostringstream text;
  driver_version = version;
  tensor_maps.str("");
  with_arguments(*r, [&](auto tile, const auto& arguments, void* workspace) {
    using Kernel = typename decltype(tile)::Kernel;
    using Cluster = typename Kernel::ClusterShape;
    const auto params = Kernel::to_underlying_arguments(arguments, workspace);
    const dim3 grid = Kernel::get_grid_shape(params);
    const auto cleared = [](const auto& copy) { return ~copy.get_tma_descriptor()->opaque[1]; };
    const auto& in = params.mainloop;
    const uint64_t cleared_bits[] = {cleared(in.tma_load_a), cleared(in.tma_load_b),
                                     cleared(in.tma_load_sfa), cleared(in.tma_load_sfb),
                                     cleared(params.epilogue.tma_store_d)};
    const auto [tile_m, tile_n, tile_k] = typename Kernel::CtaShape_MNK{};
    text << "{'grid':" << list(&grid.x, 3) << ",'threads':" << Kernel::get_block_shape().x
         << ",'tile':[" << int(tile_m) << "," << int(tile_n) << "],'cluster':["
         << int(cute::get<0>(Cluster{})) << "," << int(cute::get<1>(Cluster{})) << ",1]"
         << ",'shared_memory':" << Kernel::SharedStorageSize
         << ",'cleared_bits':" << list(cleared_bits, 5)
         << ",'refused':" << std::exchange(driver::refused_a_map(), false)
         << ",'stages':" << Kernel::DispatchPolicy::Stages
         << ",'parameter_bytes':" << sizeof(typename Kernel::Params)
         << ",'workspace':" << reinterpret_cast<uintptr_t>(workspace)
         << ",'workspace_bytes':" << Kernel::get_workspace_size(arguments) << ",'tensor_maps':["
         << tensor_maps.str() << "]}";
  });
  static std::string result;
  result = text.str();
  return result.c_str();
}

}  // extern "C"
