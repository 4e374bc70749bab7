// Tensor memory: 128 lanes of 512 words in each block, addressed as lane << 16 | column.
#pragma once

#include "decoder.h"

namespace sim {

// A run of columns in the 32 lanes of one quarter. The next lane is TensorMemory::kColumns on.
uint32_t* tensor_words(Block& block, uint32_t quarter, uint32_t column, uint32_t columns,
                       const Access& access, const Knowledge& knowledge);

// Takes .cta_group::1 or ::2, and gives that number.
inline int cta_group(Decoder& d) { return d.choice({"cta_group::1", "cta_group::2"}) + 1; }

// The block that is number `index` of the warp's group of 1 or 2.
inline Block& group_member(Warp& warp, int group, int index) {
  return warp.cluster.block(warp.block.rank / group * group + index);
}

// Every asynchronous tcgen05 instruction calls this.
inline void check_tcgen05_fence(const Warp& warp) {
  require(!warp.needs_tcgen05_fence || waived(kTcgen05Fences),
          "no tcgen05.fence::after_thread_sync follows the warp's last wait");
}

}  // namespace sim
