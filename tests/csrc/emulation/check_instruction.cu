// One MMA, spelled several ways. test_mma.py compares the machine code of these kernels.
#include <cute/arch/mma_sm120.hpp>

#include "sm12x/mma.cuh"

struct Registers {
  float c[4];
  uint32_t a[4], b[2], a_scales, b_scales;
};

template <class Mma>
__device__ void run(Registers* lanes, Mma mma) {
  Registers r = lanes[threadIdx.x];
  mma(r);
  for (int i = 0; i < 4; ++i) lanes[threadIdx.x].c[i] = r.c[i];
}

// The manual's order of operands: d, a, b, c, scale-a-data, {byte-id-a, thread-id-a},
// scale-b-data, {byte-id-b, thread-id-b}.
template <int kThreadIdA, int kThreadIdB>
__device__ void with_selectors(Registers& r) {
  asm volatile(
      "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X"
      ".f32.e2m1.e2m1.f32.ue4m3 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, "
      "%10, {0, %11}, %12, {0, %13};"
      : "+f"(r.c[0]), "+f"(r.c[1]), "+f"(r.c[2]), "+f"(r.c[3])
      : "r"(r.a[0]), "r"(r.a[1]), "r"(r.a[2]), "r"(r.a[3]), "r"(r.b[0]), "r"(r.b[1]),
        "r"(r.a_scales), "n"(kThreadIdA), "r"(r.b_scales), "n"(kThreadIdB));
}

template <int kPartA, int kPartB>
__device__ void with_parts(Registers& r) {
  ARCHFLAGS_NAMESPACE::mma_nvfp4(r.c, r.a, r.b, r.a_scales, kPartA, r.b_scales, kPartB);
}

extern "C" {

__global__ void shipped(Registers* lanes) { run(lanes, with_parts<0, 0>); }
__global__ void shipped_1_2(Registers* lanes) { run(lanes, with_parts<1, 2>); }
__global__ void manual_1_2(Registers* lanes) { run(lanes, with_selectors<1, 2>); }
__global__ void manual_0_2(Registers* lanes) { run(lanes, with_selectors<0, 2>); }
__global__ void manual_1_3(Registers* lanes) { run(lanes, with_selectors<1, 3>); }

__global__ void from_cute(Registers* lanes) {
  using namespace cute;
  using Mma =
      SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, 16>;
  run(lanes, [](Registers& r) {
    Mma::fma(r.c[0], r.c[1], r.c[2], r.c[3], r.a[0], r.a[1], r.a[2], r.a[3], r.b[0], r.b[1], r.c[0],
             r.c[1], r.c[2], r.c[3], r.a_scales, r.b_scales);
  });
}
}
