#include "formats.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp8.h>

#include <cmath>

namespace sim {

float widen(Type type, uint64_t bits) {
  if (type.kind == Type::kBfloat) return to_float(bits << 16);
  switch (type.bits) {
    case 4:
      return __half(__nv_cvt_fp4_to_halfraw(bits & 0xF, __NV_E2M1));
    case 8:
      return __half(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3));
    case 16:
      return __half(__half_raw{static_cast<uint16_t>(bits)});
    default:
      return to_float(bits);
  }
}

uint64_t narrow(Type type, double value) {
  if (std::isnan(value)) value = std::abs(value);  // the headers keep its sign, and a GPU does not
  if (type.kind == Type::kBfloat) return __nv_bfloat16_raw(__double2bfloat16(value)).x;
  switch (type.bits) {
    case 4:
      return __nv_cvt_double_to_fp4(value, __NV_E2M1, cudaRoundNearest);
    case 8:
      return __nv_cvt_double_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
    case 16:
      return __half_raw(__double2half(value)).x;
    default:
      return to_bits(value);
  }
}

}  // namespace sim
