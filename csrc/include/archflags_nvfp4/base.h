/* Types, errors and the dispatch table of the NVFP4 library's C ABI.
 *
 * The library never allocates device memory, synchronizes or copies from the host, so every call
 * can be captured in a CUDA graph. Calls are safe from any number of threads. */
#ifndef ARCHFLAGS_NVFP4_BASE_H_
#define ARCHFLAGS_NVFP4_BASE_H_

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(NVFP4_BUILDING)
#define NVFP4_API __declspec(dllexport)
#elif defined(_WIN32)
#define NVFP4_API __declspec(dllimport)
#else
#define NVFP4_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* It rises when functions are added. Nothing that a version declares ever changes or goes. */
#define NVFP4_ABI_VERSION 2

typedef enum nvfp4_status {
  NVFP4_OK = 0,
  NVFP4_INVALID_ARGUMENT = 1,
  NVFP4_NO_VARIANT = 2, /* nothing in the table serves this GPU and this problem */
  NVFP4_CUDA_ERROR = 3,
  NVFP4_INTERNAL_ERROR = 4
} nvfp4_status;

typedef enum nvfp4_dtype { NVFP4_BF16 = 0, NVFP4_FP16 = 1, NVFP4_FP32 = 2 } nvfp4_dtype;

typedef enum nvfp4_layout {
  NVFP4_LAYOUT_LINEAR = 0,   /* scales are row-major and unpadded */
  NVFP4_LAYOUT_SWIZZLED = 1, /* scales are in tiles of 128 rows by 4 blocks, as cuBLAS has them */
  NVFP4_LAYOUT_PACKED = 2    /* `data` is the output of nvfp4_pack, and `scales` is unused */
} nvfp4_layout;

/* A matrix whose value is e2m1(code) * e4m3(block scale) * global_scale. A block is 16 values of
 * one row. The pointers are device pointers, and `data` and `scales` are aligned to 16 bytes. */
typedef struct nvfp4_tensor {
  uint8_t* data; /* [rows, cols / 2], contiguous; element 2j is the low nibble of byte j */
  uint8_t* scales;
  float* global_scale;
  int64_t rows;
  int64_t cols;   /* a multiple of 16 */
  int32_t layout; /* an nvfp4_layout */
  int32_t rht;    /* non-zero if each block carries the random Hadamard transform */
} nvfp4_tensor;

/* Where and how one call runs. Zero it, then set what you need. */
typedef struct nvfp4_call {
  int32_t device;      /* CUDA ordinal; it need not be the current device */
  void* stream;        /* a cudaStream_t */
  const char* variant; /* run this variant or fail; NULL takes the first that fits */
  void* workspace;     /* device scratch memory, aligned to 256 bytes, with any content */
  size_t workspace_bytes;
} nvfp4_call;

/* The NVFP4_ABI_VERSION that the library was built with. One that lacks this function has 1. */
NVFP4_API int32_t nvfp4_abi_version(void);

/* The cause and the fix of this thread's last failed call. Valid until its next failure. */
NVFP4_API const char* nvfp4_last_error(void);

/* The dispatch table as JSON. A `gpu` such as 121 adds what that GPU selects; 0 adds nothing.
 * Needs no driver. The text is valid until this thread asks again. */
NVFP4_API nvfp4_status nvfp4_table(int32_t gpu, const char** json);

/* Ask the driver, without a launch, whether `device` can load a built variant. */
NVFP4_API nvfp4_status nvfp4_driver_loads(int32_t device, const char* op, const char* variant,
                                          int32_t* loads);

/* What one variant says to a call. */
typedef struct nvfp4_verdict {
  const char* variant;
  const char* reason; /* why it would not take the call; NULL for the one that would */
} nvfp4_verdict;

/* Which variant of `op` would take a call, and why each other would not. Nothing is launched.
 *
 * For an op with a `_workspace` function, `args` points to its nvfp4_<op>_args. The other ops'
 * variants take every problem, so `args` is not read. A `gpu` such as 121 answers for that GPU and
 * needs no driver; 0 answers for call->device. There is a verdict for each row of the op, in order
 * of preference. They are valid until this thread asks again. Since ABI version 2. */
NVFP4_API nvfp4_status nvfp4_which(const nvfp4_call* call, const char* op, const void* args,
                                   int32_t gpu, const nvfp4_verdict** verdicts, int32_t* count);

/* The size of `scales` for a matrix, padding included. */
NVFP4_API nvfp4_status nvfp4_scales_bytes(int64_t rows, int64_t cols, int32_t layout,
                                          size_t* bytes);

#ifdef __cplusplus
}
#endif

#endif /* ARCHFLAGS_NVFP4_BASE_H_ */
