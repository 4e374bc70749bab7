// The kernels that a test has loaded, by name, and the last thing that went wrong.
#pragma once

#include <driver_types.h>

#include <functional>
#include <string>

#include "machine.h"

namespace sim {

bool is_loaded(const std::string& name);
Program& program(const std::string& name);  // decoded on first use

// Runs `body`. A fault in it becomes cudaErrorLaunchFailure, whose string is the fault's message.
cudaError_t guarded(const std::function<void()>& body);

extern cudaError_t last_error;
extern std::string last_fault;

}  // namespace sim
