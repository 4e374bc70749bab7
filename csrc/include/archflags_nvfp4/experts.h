/* A whole mixture-of-experts layer, from the router's choices to the output:
 *
 *   out[t] = sum over j of topk_weights[t, j] * down[e] @ h,  where e = topk_ids[t, j] and
 *   h = activation(gate[e] @ x[t]) * (up[e] @ x[t]), or activation(up[e] @ x[t]) with no gate.
 *
 * The routing is read on the device, so a CUDA graph can be replayed with another. An id that is
 * not one of the experts adds nothing. The same inputs always give the same bits. The rules at the
 * top of matmul.h hold here too. */
#ifndef ARCHFLAGS_NVFP4_EXPERTS_H_
#define ARCHFLAGS_NVFP4_EXPERTS_H_

#include "archflags_nvfp4/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In a stack of weights, each expert's rows are padded with zeros to a multiple of this. */
#define NVFP4_EXPERT_ROWS 128

typedef enum nvfp4_activation {
  NVFP4_SILU = 0,
  NVFP4_GELU = 1,
  NVFP4_GELU_TANH = 2,
  NVFP4_RELU2 = 3 /* max(x, 0) squared */
} nvfp4_activation;

/* `gate_up` and `down` each hold every expert's weight, one below the other, as one matrix. Both
 * have swizzled scales or, unless the input is quantized, both are packed with nvfp4_pack. In
 * either form each expert's bytes are those that it would have alone, and follow the last one's.
 * With no tokens there is nothing to do; with top = 0 or an inner size of 0 the result is zeros.
 * Since ABI version 2. */
typedef struct nvfp4_experts_args {
  const void* x;            /* [tokens, hidden] */
  const void* topk_ids;     /* [tokens, top] */
  const void* topk_weights; /* [tokens, top] */
  void* out;                /* [tokens, hidden] */
  int64_t tokens;
  /* `cols` is hidden. With a gate, an expert's row 2i is row i of its gate and row 2i + 1 is row i
   * of its up, and `global_scale` is [experts, 2], the gate's first. Without, it is [experts]. */
  nvfp4_tensor gate_up;
  nvfp4_tensor down; /* `cols` is the inner size, and `global_scale` is [experts] */
  /* [experts, 2]: the global scales for the inputs of gate_up and of down. Where one is 0, or this
   * is NULL, each row gets the scale of its own largest value. */
  const float* input_scales;
  int32_t experts; /* from 1 to NVFP4_MAX_GROUPS */
  int32_t top;
  int32_t gated;
  int32_t activation;     /* an nvfp4_activation */
  int32_t quantize_input; /* non-zero to round both products' inputs to NVFP4 */
  int32_t dtype;          /* of x and out */
  int32_t weights_dtype;  /* of topk_weights; it may also be NVFP4_FP32 */
  int32_t id_bytes;       /* 4 or 8: topk_ids are int32_t or int64_t */
  /* Non-zero if `input_scales` are the reciprocals, as `is_divisor` of nvfp4_quantize_scaled. */
  int32_t input_scales_divide;
} nvfp4_experts_args;

NVFP4_API nvfp4_status nvfp4_experts_workspace(const nvfp4_call* call,
                                               const nvfp4_experts_args* args, size_t* bytes);
NVFP4_API nvfp4_status nvfp4_experts(const nvfp4_call* call, const nvfp4_experts_args* args);

#ifdef __cplusplus
}
#endif

#endif /* ARCHFLAGS_NVFP4_EXPERTS_H_ */
