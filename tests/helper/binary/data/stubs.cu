// Kernels whose names say what the reader must find: stub_*, or real_*.
#include <cassert>
#include <cstdio>

#define KERNEL extern "C" __global__ void

__device__ __noinline__ void store(int* p) { *p = 1; }
__device__ __noinline__ void complain() {
  printf("unsupported\n");
  __trap();
}

KERNEL stub_exits(int*) {}
KERNEL stub_traps(int*) { __trap(); }
KERNEL stub_asserts(int*) { assert(false); }
KERNEL stub_prints(int*) {
  if (threadIdx.x == 0) printf("unsupported\n");
}
KERNEL stub_calls(int*) { complain(); }

KERNEL real_stores(int* p) { *p = 1; }
KERNEL real_adds(int* p) { atomicAdd(p, 1); }
KERNEL real_draws(cudaSurfaceObject_t surface) { surf1Dwrite(1, surface, 0); }
KERNEL real_calls(int* p) { store(p); }
KERNEL real_calls_a_pointer(void (*f)()) {
  printf("calling\n");
  f();
}
KERNEL real_frees(int* p) { free(p); }
KERNEL real_checks_its_input(int* p) { assert(*p > 0); }
KERNEL real_waits(volatile int* flag) {
  while (!*flag) {
  }
}
KERNEL real_spins(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {
  }
}

// The shape of a GEMM: a loop over tiles with STEP in it, and then a store.
#define LOOP(name, STEP)                              \
  KERNEL name(float* p, int n) {                      \
    float sum[4] = {};                                \
    _Pragma("unroll 1") for (int k = 0; k < n; ++k) { \
      sum[0] += p[k];                                 \
      STEP;                                           \
    }                                                 \
    p[threadIdx.x] = sum[0];                          \
  }

LOOP(real_checks_as_it_goes, if (sum[0] < 0) complain(); if (sum[0] > 9) __brkpt())
#ifndef __CUDACC_DEBUG__  // there, a breakpoint is a call like any other
// What CUTLASS puts in the place of an instruction that the target lacks.
LOOP(stub_no_mma, assert(false); printf("no MMA\n"); __brkpt())
LOOP(stub_no_mma_or_message, __brkpt())
KERNEL stub_no_mma_after_loading(float* p) {
  __shared__ volatile float tile[32];
  tile[threadIdx.x] = p[threadIdx.x];
  __syncthreads();
  __trap();
}

// Its trap looks like a check of n. Only an image that has the MMA gives it away.
#if __CUDA_ARCH__ >= 800
LOOP(needs_ampere,
     asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4},"
                  "{%0,%1,%2,%3};" : "+f"(sum[0]),
                  "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(k)))
#else
LOOP(needs_ampere, __trap())
#endif
#endif
