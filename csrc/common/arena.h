// Divides a workspace into arrays. With a null workspace it only measures, so that one piece of
// code gives both the size and the addresses.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/format.h"

namespace nvfp4 {

class Arena {
 public:
  explicit Arena(void* workspace) : base_(reinterpret_cast<uintptr_t>(workspace)) {}

  template <class Element>
  Element* take(int64_t count) {
    const uintptr_t address = base_ + used_;
    used_ += round_up(count * sizeof(Element), kAlignment);
    return reinterpret_cast<Element*>(address);
  }

  size_t used() const { return used_; }

 private:
  static constexpr size_t kAlignment = 256;

  uintptr_t base_;
  size_t used_ = 0;
};

}  // namespace nvfp4
