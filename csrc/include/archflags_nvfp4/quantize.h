/* Conversion to and from NVFP4. Every variant, on every GPU, gives the same bytes.
 *
 * The caller fills in every field of an output nvfp4_tensor, and the call writes all the memory
 * that it points to, padding included. A rowwise output of x[m, k] is m x k. A columnwise output
 * holds the transpose, k x m. An output's `rht` field asks for the transform. */
#ifndef ARCHFLAGS_NVFP4_QUANTIZE_H_
#define ARCHFLAGS_NVFP4_QUANTIZE_H_

#include "archflags_nvfp4/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A row-major matrix in device memory. It is read fastest if every row is aligned to 16 bytes. */
typedef struct nvfp4_matrix {
  const void* data;
  int64_t rows;
  int64_t cols;
  int64_t stride; /* elements from one row to the next */
  int32_t dtype;  /* an nvfp4_dtype */
} nvfp4_matrix;

/* Zero it, then set what you need. A null pointer to it means all zeros. */
typedef struct nvfp4_quantize_options {
  const float* amax;    /* on the device: one value for all outputs; NULL measures each one's */
  const uint64_t* seed; /* on the device: turns on stochastic rounding */
  int32_t
      square_blocks; /* non-zero: 16 x 16 values share a scale, which each of the rows repeats */
} nvfp4_quantize_options;

/* The workspace that measuring amax needs. For nvfp4_quantize, `splits` is 1. */
#define NVFP4_QUANTIZE_WORKSPACE_BYTES(splits) (2 * sizeof(float) * (size_t)(splits))

/* Quantize in either direction or both; pass NULL for an output that you do not want. */
NVFP4_API nvfp4_status nvfp4_quantize(const nvfp4_call* call, const nvfp4_matrix* x,
                                      const nvfp4_quantize_options* options,
                                      const nvfp4_tensor* rowwise, const nvfp4_tensor* columnwise);

/* Rowwise nvfp4_quantize with a calibrated global scale, used exactly as it is given. `scale` is on
 * the device. With `is_divisor` non-zero it is the reciprocal of the global scale, as in a
 * compressed-tensors checkpoint. It needs no workspace. Since ABI version 2. */
NVFP4_API nvfp4_status nvfp4_quantize_scaled(const nvfp4_call* call, const nvfp4_matrix* x,
                                             const float* scale, int32_t is_divisor,
                                             const nvfp4_tensor* rowwise);

/* Rowwise nvfp4_quantize, with each block's scale chosen for the least squared error. `amax` and
 * the workspace are as for that function. Since ABI version 2. */
NVFP4_API nvfp4_status nvfp4_quantize_searched(const nvfp4_call* call, const nvfp4_matrix* x,
                                               const float* amax, const nvfp4_tensor* rowwise);

/* nvfp4_quantize on each of `count` runs of rows. `splits` is a host array of their sizes, which
 * are multiples of 16 and add up to x->rows. An output has the shape that it would have for all of
 * x. Its `data`, `scales` and `global_scale` each hold the splits' own, back to back; so `scales`
 * needs the sum of nvfp4_scales_bytes over the splits. */
NVFP4_API nvfp4_status nvfp4_split_quantize(const nvfp4_call* call, const nvfp4_matrix* x,
                                            const int64_t* splits, int32_t count,
                                            const nvfp4_quantize_options* options,
                                            const nvfp4_tensor* rowwise,
                                            const nvfp4_tensor* columnwise);

/* Zero it, then set what you need. A null pointer to it means all zeros. */
typedef struct nvfp4_dequantize_options {
  int32_t transpose; /* non-zero: write q->cols x q->rows, which undoes a columnwise output */
  int32_t divide;    /* non-zero: a value is code * (block scale / *q->global_scale), as in a
                        compressed-tensors checkpoint */
} nvfp4_dequantize_options;

/* Write the values of `q`, with its transform undone. `out` is contiguous, aligned to 16 bytes. */
NVFP4_API nvfp4_status nvfp4_dequantize(const nvfp4_call* call, const nvfp4_tensor* q,
                                        const nvfp4_dequantize_options* options, void* out,
                                        int32_t dtype);

#ifdef __cplusplus
}
#endif

#endif /* ARCHFLAGS_NVFP4_QUANTIZE_H_ */
