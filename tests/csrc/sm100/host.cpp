// The host's view of the sm100 variants, for ctypes: the shipped argument builders and kernel
// types, with CUTLASS's reference GEMM in place of the kernel and a recorder in place of the
// driver. The host compiler builds it, so no device code is instantiated.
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

// It relies on the includes above.
#include <cutlass/util/reference/host/gett.hpp>

using namespace nvfp4;
using namespace nvfp4::sm100;

enum Tile : int32_t { kSmall, kLarge, kGrouped };

// Mistakes that the tests plant, to show that the checks see them.
enum Fault : int32_t { kNone, kStrideA, kStrideB, kStrideOut, kScaleLayout, kAlpha };

// A dense product is one group.
struct Request {
  Tile tile;
  int32_t groups;
  const nvfp4_tensor* a;
  const nvfp4_tensor* b;
  void* const* out;
  const void* bias;
  void* workspace;
  nvfp4_dtype dtype;
  int32_t splits;
  int32_t multiprocessors;
  Fault fault;
};

namespace {

using Plan = GroupedPlan<GroupedTile::Kernel>;

std::ostringstream tensor_maps;

MatmulLaunch launch_of(const Request& r) {
  return {{0, 100, r.multiprocessors, 0}, nullptr, r.workspace, false, r.splits};
}
Gemm dense(const Request& r) { return {launch_of(r), *r.a, *r.b, r.bias, *r.out, r.dtype}; }
GroupedGemm grouped(const Request& r) { return {launch_of(r), r.groups, r.a, r.b, r.out, r.dtype}; }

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

// One product, as a kernel would find it in its arguments.
struct Product {
  Shape3 shape;
  const Code *a, *b;
  int64_t a_stride, b_stride, out_stride;
  const Scale *a_scales, *b_scales;
  ScaleLayout a_layout, b_layout;
  float alpha;
  const OutputBits* bias;
  OutputBits* out;
  Finish::Arguments finish;
};

// What CUTLASS's own visitor node makes of its arguments for one group.
template <class Node>
float visit_alpha(const typename Node::Arguments& arguments, int group) {
  int unused = 0;
  const auto tile = cute::make_coord(0, 0, 0, group);
  const fusion::ConsumerStoreArgs where(0, 0, tile, 0, 0, 0, 0, 0, 0, 0, unused, 0);
  Node node(arguments, {});
  return node.template get_consumer_store_callbacks<false>(where).scalar;
}

template <class Arguments>
std::vector<Product> products(const Arguments& arguments) {
  const auto& in = arguments.mainloop;
  const auto& out = arguments.epilogue;
  const auto& [m, n, k, batches] = arguments.problem_shape;
  const auto& [alpha, bias, finish] = out.thread;
  return {{Shape3{m, n, k}, in.ptr_A, in.ptr_B, cute::get<0>(in.dA), cute::get<0>(in.dB),
           cute::get<0>(out.dD), in.ptr_SFA, in.ptr_SFB, in.layout_SFA, in.layout_SFB,
           visit_alpha<DenseAlpha>(alpha, 0), bias.ptr_row, out.ptr_D, finish}};
}

std::vector<Product> products(const GroupedTile::Kernel::Arguments& arguments) {
  const auto& in = arguments.mainloop;
  const auto& out = arguments.epilogue;
  const auto& [alpha, finish] = out.thread;
  std::vector<Product> all;
  for (int g = 0; g < arguments.problem_shape.groups(); ++g) {
    all.push_back({arguments.problem_shape.get_problem_shape(g), in.ptr_A[g], in.ptr_B[g],
                   cute::get<0>(in.dA[g]), cute::get<0>(in.dB[g]), cute::get<0>(out.dD[g]),
                   in.ptr_SFA[g], in.ptr_SFB[g], in.layout_SFA[g], in.layout_SFB[g],
                   visit_alpha<GroupedAlpha>(alpha, g), nullptr, out.ptr_D[g], finish});
  }
  return all;
}

// Each fault keeps the accesses inside the buffers.
void plant(Fault fault, Product& p) {
  const auto [m, n, k] = p.shape;
  if (fault == kStrideA) p.a_stride /= 2;  // bytes for elements
  if (fault == kStrideB) p.b_stride /= 2;
  if (fault == kStrideOut) p.out_stride -= 8;
  if (fault == kScaleLayout) cute::get<0, 1>(p.b_layout.stride()) /= 2;
  if (fault == kAlpha) p.alpha = 1 / p.alpha;
}

void run_reference(const Product& p) {
  namespace reference = cutlass::reference::host;
  const auto [m, n, k] = p.shape;
  const auto matrix = [](auto pointer, int rows, int cols, int64_t stride) {
    return cute::make_tensor(pointer, cute::make_shape(rows, cols, 1), Stride{stride, {}, 0});
  };
  auto a = matrix(cute::recast_ptr<Code>(const_cast<Code*>(p.a)), m, k, p.a_stride);
  auto b = matrix(cute::recast_ptr<Code>(const_cast<Code*>(p.b)), n, k, p.b_stride);
  auto a_scales = cute::make_tensor(const_cast<Scale*>(p.a_scales), p.a_layout);
  auto b_scales = cute::make_tensor(const_cast<Scale*>(p.b_scales), p.b_layout);
  std::vector<float> storage(size_t{1} * m * n);
  auto sums = matrix(storage.data(), m, n, n);
  using Codes = decltype(a);
  using Scales = decltype(a_scales);
  using Sums = decltype(sums);
  reference::Gemm3x(reference::GettBlockScalingMainloopParams<float, Codes, Scales, Codes, Scales>(
                        a, a_scales, b, b_scales),
                    reference::GettBlockScalingEpilogueParams<float, float, float, Sums, Sums>(
                        1.0f, 0.0f, sums, sums));

  constexpr int kFragment = 8;
  Finish::Callbacks root(p.finish);
  cutlass::Array<float, kFragment> alpha, fragment;
  cutlass::Array<OutputBits, kFragment> bias;
  alpha.fill(p.alpha);
  for (int row = 0; row < m; ++row) {
    for (int first = 0; first < n; first += kFragment) {
      for (int i = 0; i < kFragment; ++i) {
        fragment[i] = sums(row, first + i, 0);
        if (p.bias) bias[i] = p.bias[first + i];
      }
      const auto bits = p.bias ? root.visit(fragment, 0, 0, 0, alpha, bias)
                               : root.visit(fragment, 0, 0, 0, alpha);
      for (int i = 0; i < kFragment; ++i) p.out[row * p.out_stride + first + i] = bits[i];
    }
  }
}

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

void multiply(const Request* r) {
  with_arguments(*r, [&](auto, const auto& arguments, void*) {
    for (Product product : products(arguments)) {
      plant(r->fault, product);
      run_reference(product);
    }
  });
}

// The offset of every scale of `a` (or `b`), by CUTLASS's layout and by ours. Returns the size,
// or -1 if the layout that we pass is not the one that CUTLASS derives.
int64_t scale_offsets(const Request* r, bool of_b, int64_t* theirs, int64_t* ours) {
  ScaleLayout layout;
  with_arguments(*r, [&](auto, const auto& arguments, void*) {
    const Product product = products(arguments)[0];
    layout = of_b ? product.b_layout : product.a_layout;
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
