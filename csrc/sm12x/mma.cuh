// The one instruction of the sm12x variants that only a 12.x GPU has. Keep all else out of this
// file: the emulation in tests/csrc/emulation/ replaces it, and so never runs what is here.
#pragma once

#include <archflags/variant.h>

#include <cstdint>

namespace ARCHFLAGS_NAMESPACE {

// sums[16, 8] += (a * a_scales)[16, 64] @ (b * b_scales)[8, 64].T
//
// A scale register holds one row's four scales, and a warp's 32 serve two MMAs as a's or four as
// b's. In quad q, members 2 * a_part and the next give the scales of a's rows q and q + 8, and
// member b_part gives those of b's row q. The parts are the manual's thread-ids.
__device__ __forceinline__ void mma_nvfp4(float (&sums)[4], const uint32_t (&a)[4],
                                          const uint32_t (&b)[2], uint32_t a_scales,
                                          uint16_t a_part, uint32_t b_scales, uint16_t b_part) {
  asm volatile(
      "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X"
      ".f32.e2m1.e2m1.f32.ue4m3 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, "
      "%10, {0, %11}, %12, {0, %13};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(a_scales),
        "h"(a_part), "r"(b_scales), "h"(b_part));
}

}  // namespace ARCHFLAGS_NAMESPACE
