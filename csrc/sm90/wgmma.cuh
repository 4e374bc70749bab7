// wgmma with A (64 x 16) in registers and B (N x 16) in shared memory: d += A @ B.T in fp32.
#pragma once

#include <cstdint>

#include "archflags_nvfp4/base.h"

namespace nvfp4::sm90 {

// Describes rows of 128 bytes under the 128-byte swizzle, starting at a multiple of 1024.
// Adding kDescriptorStep moves 16 values along the rows.
__device__ __forceinline__ uint64_t matrix_descriptor(uint32_t address) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightRows = uint64_t{1024 >> 4} << 32;
  return kSwizzle128 | kEightRows | (address & 0x3FFFF) >> 4;
}
constexpr int kDescriptorStep = 32 >> 4;

__device__ __forceinline__ void wgmma_begin() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of registers across wgmma_begin or wgmma_wait.
template <int kCount>
__device__ __forceinline__ void pin(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}

template <int kCount>
__device__ __forceinline__ void pin(uint32_t (&values)[kCount]) {
#pragma unroll
  for (uint32_t& value : values) asm volatile("" : "+r"(value)::"memory");
}

// Inline PTX cannot take an array, so the N / 2 accumulators are spelled out.
// clang-format off
#define NVFP4_TEXT_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NVFP4_TEXT_32 NVFP4_TEXT_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NVFP4_TEXT_48 NVFP4_TEXT_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NVFP4_TEXT_64 NVFP4_TEXT_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NVFP4_TEXT_80 NVFP4_TEXT_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NVFP4_TEXT_96 NVFP4_TEXT_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NVFP4_TEXT_112 NVFP4_TEXT_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NVFP4_TEXT_128 NVFP4_TEXT_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NVFP4_TEXT_144 NVFP4_TEXT_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define NVFP4_TEXT_160 NVFP4_TEXT_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define NVFP4_TEXT_176 NVFP4_TEXT_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define NVFP4_TEXT_192 NVFP4_TEXT_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NVFP4_TEXT_208 NVFP4_TEXT_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define NVFP4_TEXT_224 NVFP4_TEXT_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NVFP4_TEXT_240 NVFP4_TEXT_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define NVFP4_TEXT_256 NVFP4_TEXT_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define NVFP4_EIGHT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
  "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define NVFP4_D_16 NVFP4_EIGHT(0)
#define NVFP4_D_32 NVFP4_D_16, NVFP4_EIGHT(8)
#define NVFP4_D_48 NVFP4_D_32, NVFP4_EIGHT(16)
#define NVFP4_D_64 NVFP4_D_48, NVFP4_EIGHT(24)
#define NVFP4_D_80 NVFP4_D_64, NVFP4_EIGHT(32)
#define NVFP4_D_96 NVFP4_D_80, NVFP4_EIGHT(40)
#define NVFP4_D_112 NVFP4_D_96, NVFP4_EIGHT(48)
#define NVFP4_D_128 NVFP4_D_112, NVFP4_EIGHT(56)
#define NVFP4_D_144 NVFP4_D_128, NVFP4_EIGHT(64)
#define NVFP4_D_160 NVFP4_D_144, NVFP4_EIGHT(72)
#define NVFP4_D_176 NVFP4_D_160, NVFP4_EIGHT(80)
#define NVFP4_D_192 NVFP4_D_176, NVFP4_EIGHT(88)
#define NVFP4_D_208 NVFP4_D_192, NVFP4_EIGHT(96)
#define NVFP4_D_224 NVFP4_D_208, NVFP4_EIGHT(104)
#define NVFP4_D_240 NVFP4_D_224, NVFP4_EIGHT(112)
#define NVFP4_D_256 NVFP4_D_240, NVFP4_EIGHT(120)

#define NVFP4_WGMMA_AS(n, type, inputs)                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type    \
               " {" NVFP4_TEXT_##n "}, " inputs ", 1, 1, 1, 0;"                   \
               : NVFP4_D_##n                                                      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

#define NVFP4_WGMMA(n, inputs)                                                    \
  template <nvfp4_dtype kType>                                                    \
  __device__ __forceinline__ void wgmma(float (&d)[n / 2], const uint32_t (&a)[4], uint64_t b) { \
    if constexpr (kType == NVFP4_BF16) NVFP4_WGMMA_AS(n, "bf16", inputs);         \
    else NVFP4_WGMMA_AS(n, "f16", inputs);                                        \
  }

NVFP4_WGMMA(32, "{%16, %17, %18, %19}, %20")
NVFP4_WGMMA(48, "{%24, %25, %26, %27}, %28")
NVFP4_WGMMA(64, "{%32, %33, %34, %35}, %36")
NVFP4_WGMMA(80, "{%40, %41, %42, %43}, %44")
NVFP4_WGMMA(96, "{%48, %49, %50, %51}, %52")
NVFP4_WGMMA(112, "{%56, %57, %58, %59}, %60")
NVFP4_WGMMA(128, "{%64, %65, %66, %67}, %68")
NVFP4_WGMMA(144, "{%72, %73, %74, %75}, %76")
NVFP4_WGMMA(160, "{%80, %81, %82, %83}, %84")
NVFP4_WGMMA(176, "{%88, %89, %90, %91}, %92")
NVFP4_WGMMA(192, "{%96, %97, %98, %99}, %100")
NVFP4_WGMMA(208, "{%104, %105, %106, %107}, %108")
NVFP4_WGMMA(224, "{%112, %113, %114, %115}, %116")
NVFP4_WGMMA(240, "{%120, %121, %122, %123}, %124")
NVFP4_WGMMA(256, "{%128, %129, %130, %131}, %132")

// A is 64 x 32 and B is 256 x 32, both in e4m3.
__device__ __forceinline__ void wgmma_fp8(float (&d)[128], const uint32_t (&a)[4], uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k32.f32.e4m3.e4m3 {" NVFP4_TEXT_256 "}, "
               "{%128, %129, %130, %131}, %132, 1, 1, 1;"
               : NVFP4_D_256
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}
// clang-format on

}  // namespace nvfp4::sm90
