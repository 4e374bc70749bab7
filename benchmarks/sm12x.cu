// Our gemm:sm12x kernels, for instructions.py to count, and their shared memory in plan.h's order.
#include "sm12x/gemm.cu"

namespace ARCHFLAGS_NAMESPACE {

template <int kIndex>
constexpr int kBytes = Pipeline<BlockScaledMath<TileAt<kIndex>>>::kSharedBytes;

static_assert(kTmaKernel == 4, "list every kernel below");
extern "C" __device__ const int shared_bytes[] = {kBytes<0>, kBytes<1>, kBytes<2>, kBytes<3>,
                                                  Ring::kBytes};

}  // namespace ARCHFLAGS_NAMESPACE
