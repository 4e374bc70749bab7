// gemm on Hopper, which has no FP4 tensor cores: the kernel of kernel.cuh. wgmma takes only one
// operand from registers, so `a` is first decoded to bf16, exactly, and `b` packed. Both go to the
// workspace; that costs O((M + N) K) beside the product's O(M N K).
#include "sm90/expand.cuh"
#include "sm90/launch.cuh"
#include "sm90/repack.cuh"

namespace ARCHFLAGS_NAMESPACE {

__global__ void __launch_bounds__(kExpandThreads)
    expand_kernel(const __grid_constant__ nvfp4_tensor a, uint4* out) {
  expand_share(a, out);
}

// Offsets into the workspace, which starts with the partial sums.
struct Parts {
  explicit Parts(const Gemm& p)
      : a(partials_bytes(p.a.rows, p.b.rows, p.a.cols, p.splits)),
        b(a + round_up(2 * p.a.rows * p.a.cols, kWorkspaceAlignment)),
        end(b + packed_bytes(p.b.rows, p.b.cols)) {}
  size_t a, b, end;
};

const char* rejects(const Gemm&) { return nullptr; }

const char* defers(const Gemm& p) { return too_small_to_pack(p.a.rows); }

size_t workspace_bytes(const Gemm& p) { return Parts(p).end; }

cudaError_t launch(const Gemm& p) {
  const Parts parts(p);
  uint8_t* workspace = static_cast<uint8_t*>(p.workspace);
  uint4* a = reinterpret_cast<uint4*>(workspace + parts.a);
  uint8_t* b = workspace + parts.b;
  expand_kernel<<<expand_blocks(p.a.rows, p.a.cols), kExpandThreads, 0, p.stream>>>(p.a, a);
  if (const cudaError_t error = cudaGetLastError()) return error;
  if (const cudaError_t error = pack(p.b, b, p.stream)) return error;
  const Epilogue epilogue = {p.a.global_scale, p.b.global_scale, p.bias, p.out, p.dtype};
  float* partials = static_cast<float*>(p.workspace);
  return multiply<NVFP4_BF16>({a, b, p.a.rows, p.b.rows, p.a.cols, epilogue, partials}, p);
}

const MatmulVariant<Gemm> entry = {rejects, workspace_bytes, launch, nullptr, defers};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
