/* Matrix products with NVFP4 operands. Sums are fp32, and a result is rounded once.
 *
 * Each op takes a struct of arguments: zero it, then set what you need. Ask the op's `_workspace`
 * function, with the same call and arguments, how much scratch memory to put in the call; `out` may
 * still be null then. Dense matrices are row-major, contiguous and aligned to 16 bytes. `dtype` is
 * NVFP4_BF16 or NVFP4_FP16. Pointers are to device memory unless a comment says otherwise, and
 * `out` must not overlap an input.
 *
 * A `_workspace` function checks the arguments and selects the variant as the op will, writes the
 * size to `*bytes` on the host, and launches nothing. The op queues its work on the call's stream
 * and returns at once. Any extent may be 0; with k = 0 the result is the bias, or zeros. */
#ifndef ARCHFLAGS_NVFP4_MATMUL_H_
#define ARCHFLAGS_NVFP4_MATMUL_H_

#include "archflags_nvfp4/base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define NVFP4_MAX_GROUPS 1024

/* out[m, n] = a[m, k] @ b[n, k].T + bias[n]. Both operands carry the RHT, or neither. */
typedef struct nvfp4_gemm_args {
  nvfp4_tensor a;
  nvfp4_tensor b;
  const void* bias; /* or NULL */
  void* out;
  int32_t dtype;  /* of bias and out */
  int32_t splits; /* slices of K, clamped to the kernel's tiles; 0 lets the variant choose */
} nvfp4_gemm_args;

NVFP4_API nvfp4_status nvfp4_gemm_workspace(const nvfp4_call* call, const nvfp4_gemm_args* args,
                                            size_t* bytes);
NVFP4_API nvfp4_status nvfp4_gemm(const nvfp4_call* call, const nvfp4_gemm_args* args);

/* out[m, n] = x[m, k] @ w[n, k].T + bias[n]. `w` carries no RHT, and may be packed. */
typedef struct nvfp4_linear_args {
  const void* x;
  int64_t m;
  nvfp4_tensor w;
  const void* bias; /* or NULL */
  void* out;
  int32_t dtype;  /* of x, bias and out */
  int32_t splits; /* as for nvfp4_gemm */
} nvfp4_linear_args;

NVFP4_API nvfp4_status nvfp4_linear_workspace(const nvfp4_call* call, const nvfp4_linear_args* args,
                                              size_t* bytes);
NVFP4_API nvfp4_status nvfp4_linear(const nvfp4_call* call, const nvfp4_linear_args* args);

/* nvfp4_linear on FP8 tensor cores where they win, which needs a packed weight. That is not exact:
 * each row of x is rounded to e4m3, with a scale that takes its largest value to 448, and each
 * weight to e4m3(code * block scale / 8). A call that no variant of the op `linear_fp8` wants goes
 * to nvfp4_linear, unless it names a variant; nvfp4_which tells. Since ABI version 2. */
NVFP4_API nvfp4_status nvfp4_linear_fp8_workspace(const nvfp4_call* call,
                                                  const nvfp4_linear_args* args, size_t* bytes);
NVFP4_API nvfp4_status nvfp4_linear_fp8(const nvfp4_call* call, const nvfp4_linear_args* args);

/* out[g] = a[g] @ b[g].T. Groups may differ in m, n and k, and any of those may be 0. The three
 * arrays are on the host, and are not read after the call returns. */
typedef struct nvfp4_grouped_gemm_args {
  const nvfp4_tensor* a;
  const nvfp4_tensor* b;
  void* const* out;
  int32_t groups;
  int32_t dtype;
} nvfp4_grouped_gemm_args;

NVFP4_API nvfp4_status nvfp4_grouped_gemm_workspace(const nvfp4_call* call,
                                                    const nvfp4_grouped_gemm_args* args,
                                                    size_t* bytes);
NVFP4_API nvfp4_status nvfp4_grouped_gemm(const nvfp4_call* call,
                                          const nvfp4_grouped_gemm_args* args);

/* The first group_sizes[0] rows of x[m, k] are multiplied by w[0].T, the next group_sizes[1] by
 * w[1].T, and so on. The sizes are on the device, so nothing can check them: a negative size counts
 * as 0, groups end at row m, and rows of `out` that no group reaches become 0. */
typedef struct nvfp4_grouped_linear_args {
  const void* x;
  int64_t m;
  const nvfp4_tensor* w; /* a host array; all have one shape, [n, k], and one layout */
  const int32_t* group_sizes;
  const void* bias; /* [groups, n], or NULL */
  void* out;        /* [m, n] */
  int32_t groups;   /* at least 1 */
  int32_t dtype;    /* of x, bias and out */
} nvfp4_grouped_linear_args;

NVFP4_API nvfp4_status nvfp4_grouped_linear_workspace(const nvfp4_call* call,
                                                      const nvfp4_grouped_linear_args* args,
                                                      size_t* bytes);
NVFP4_API nvfp4_status nvfp4_grouped_linear(const nvfp4_call* call,
                                            const nvfp4_grouped_linear_args* args);

#ifdef __cplusplus
}
#endif

#endif /* ARCHFLAGS_NVFP4_MATMUL_H_ */
