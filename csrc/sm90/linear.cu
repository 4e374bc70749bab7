// linear on Hopper: the kernel of kernel.cuh. A weight that is not packed is first packed into the
// workspace, which pays only when there are enough rows of x.
#include "sm90/launch.cuh"
#include "sm90/repack.cuh"
#include "sm90/unpack.cuh"

namespace ARCHFLAGS_NAMESPACE {

bool is_packed(const Linear& p) { return p.w.layout == NVFP4_LAYOUT_PACKED; }

size_t partials_bytes(const Linear& p) { return partials_bytes(p.m, p.w.rows, p.w.cols, p.splits); }

const char* rejects(const Linear&) { return nullptr; }

const char* defers(const Linear& p) { return is_packed(p) ? nullptr : too_small_to_pack(p.m); }

size_t workspace_bytes(const Linear& p) {
  return partials_bytes(p) + (is_packed(p) ? 0 : packed_bytes(p.w.rows, p.w.cols));
}

cudaError_t launch(const Linear& p) {
  uint8_t* w = p.w.data;
  if (!is_packed(p)) {
    w = static_cast<uint8_t*>(p.workspace) + partials_bytes(p);
    if (const cudaError_t error = pack(p.w, w, p.stream)) return error;
  }
  const Epilogue epilogue = {nullptr, p.w.global_scale, p.bias, p.out, p.dtype};
  float* partials = static_cast<float*>(p.workspace);
  const Product product = {p.x, w, p.m, p.w.rows, p.w.cols, epilogue, partials};
  return p.dtype == NVFP4_BF16 ? multiply<NVFP4_BF16>(product, p)
                               : multiply<NVFP4_FP16>(product, p);
}

const Packing packing = {packed_bytes, pack, unpack};
const MatmulVariant<Linear> entry = {rejects, workspace_bytes, launch, &packing, defers};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
