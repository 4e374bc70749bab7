// How the simulator refuses a program or stops a kernel.
#pragma once

#include <stdexcept>

namespace sim {

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

inline void require(bool condition, const char* message) {
  if (!condition) fail("%s", message);
}

}  // namespace sim
