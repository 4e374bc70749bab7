// The order in which the dense and the grouped kernels go through their tiles. A tile is a strip of
// rows of x by a panel of w. The dense kernel's strips are regular, and the other's are in a table.
#pragma once

#include <cstdint>

namespace nvfp4::sm90 {

struct Place {
  int strip, panel;
};

struct Schedule {
  uint32_t strips, panels;

  __device__ uint32_t tiles() const { return strips * panels; }

  // Tiles that run together span few strips of x and many panels of w, which are the smaller.
  __device__ __forceinline__ Place place(uint32_t tile) const {
    if (strips == 1) return {0, static_cast<int>(tile)};  // spares small M the divisions
    constexpr uint32_t kBand = 4;
    const uint32_t band = tile / (kBand * panels), within = tile % (kBand * panels);
    const uint32_t height = min(kBand, strips - band * kBand);
    return {static_cast<int>(band * kBand + within % height), static_cast<int>(within / height)};
  }
};

}  // namespace nvfp4::sm90
