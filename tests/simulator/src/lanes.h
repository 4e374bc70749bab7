// A value for each thread of a warp, and a set of those threads.
#pragma once

#include <bit>
#include <cstdint>

namespace sim {

constexpr int kWarpSize = 32;

// Bits above the width of a register's type are rubbish; whoever reads it cuts them off.
struct alignas(64) Lanes {
  uint64_t at[kWarpSize];

  uint64_t& operator[](int lane) { return at[lane]; }
  uint64_t operator[](int lane) const { return at[lane]; }

  static Lanes all(uint64_t value) {
    Lanes lanes;
    for (uint64_t& lane : lanes.at) lane = value;
    return lanes;
  }
};

using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

// for (int lane : Each{mask})
struct Each {
  Mask rest;

  Each begin() const { return *this; }
  Each end() const { return {0}; }
  int operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Each&) const = default;
};

inline uint64_t low_bits(int count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}
inline float to_float(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

// A GPU's arithmetic gives only one NaN.
inline uint64_t to_bits(float value) {
  return value != value ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value);
}

}  // namespace sim
