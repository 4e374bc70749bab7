// From addresses to bytes. Every access is checked for bounds, and shared ones for races.
#pragma once

#include "decoder.h"

namespace sim {

// Device memory is host memory that a test has declared.
void declare_global(uint64_t address, uint64_t bytes);
void forget_globals();
uint8_t* global_bytes(uint64_t address, uint64_t bytes);

// The same for a kernel, which may also reach its parameters.
uint8_t* global_bytes(const Warp& warp, uint64_t address, uint64_t bytes);

// Any block's shared memory, by an operation that `warp` issues.
uint8_t* shared_bytes(Warp& warp, uint32_t address, uint32_t bytes, const Access& access);

// Where generic addresses hold shared memory. No host address is this high.
constexpr uint64_t kSharedWindow = uint64_t{1} << 62;

// An address in `space` as a shared one, which `.shared::cta` confines to the warp's own block.
uint32_t shared_address(const Warp& warp, Space space, uint64_t address);

// A plain access of a thread, aligned to its size.
uint8_t* bytes_at(Warp& warp, Space space, uint64_t address, uint32_t bytes, Use use);

// XORs the bits from 7 up into those from 4 up, for rows of `width` bytes. 16 changes nothing.
inline uint32_t swizzled(uint32_t address, uint32_t width) {
  return address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

}  // namespace sim
