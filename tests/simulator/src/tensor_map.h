// What the 128 opaque bytes of a TMA tensor map hold here.
#pragma once

#include "machine.h"

namespace sim {

struct TensorMap {
  static constexpr uint32_t kBytes = 128, kMostRank = 5;

  uint64_t address;
  uint64_t unused;  // the library clears a bit of the driver's in here
  uint64_t extents[kMostRank];
  uint64_t strides[kMostRank - 1];  // in bytes, from the second dimension on
  uint16_t box[kMostRank];
  uint16_t rank, element_bits;
  uint16_t swizzle_bytes;  // 16 for none

  uint32_t row_bytes() const { return box[0] * element_bits / 8; }
  uint32_t box_rows() const;

  // Which of the rules that cuda.h gives for cuTensorMapEncodeTiled it breaks, or null.
  const char* flaw() const;
};
static_assert(sizeof(TensorMap) <= TensorMap::kBytes);

// The map at a generic address, for a TMA operation of this lane.
TensorMap read_tensor_map(Warp& warp, int lane, uint64_t address);

}  // namespace sim
