// What a test may choose. runtime.py has the same struct.
#pragma once

#include <cstdint>

namespace sim {

// Rules of the PTX manual that CUTLASS breaks. docs/simulator.md gives the reason for each.
enum Waiver : uint32_t {
  kTcgen05Fences = 1 << 0,
  kCopyAfterMma = 1 << 1,
  kLoadBeforeDealloc = 1 << 2,
  kStoreFromEveryLane = 1 << 3,
  kStoreAtExit = 1 << 4,
  kInitFence = 1 << 5,
  kRemoteArrivalScope = 1 << 6,
};

struct Settings {
  int32_t capability;  // 100 for 10.0
  int32_t multiprocessors;
  int32_t shared_memory;  // the most that one block may have
  uint32_t waivers;
  uint64_t seed;  // of the next launch's schedule
};

extern Settings settings;

inline bool waived(Waiver waiver) { return settings.waivers & waiver; }

}  // namespace sim
