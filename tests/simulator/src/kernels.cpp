// Also the functions that only tests call, through runtime.py.
#include "kernels.h"

#include <memory>

#include "memory.h"

namespace sim {
namespace {

struct Loaded {
  std::shared_ptr<const std::string> module;
  std::unique_ptr<Program> program;
};

// A later module hides an earlier one's kernel of the same name, until it is unloaded.
std::map<std::string, std::vector<Loaded>> kernels;

}  // namespace

Settings settings;
cudaError_t last_error = cudaSuccess;
std::string last_fault;

bool is_loaded(const std::string& name) { return !kernels[name].empty(); }

Program& program(const std::string& name) {
  if (!is_loaded(name)) fail("no PTX is loaded for the kernel %s", name.c_str());
  Loaded& loaded = kernels[name].back();
  if (!loaded.program) loaded.program = std::make_unique<Program>(parse(*loaded.module, name));
  return *loaded.program;
}

cudaError_t guarded(const std::function<void()>& body) {
  try {
    body();
    return cudaSuccess;
  } catch (const Fault& fault) {
    last_fault = std::string("simulator: ") + fault.what();
    return last_error = cudaErrorLaunchFailure;
  }
}

extern "C" {

Settings* simulator_settings() { return &settings; }
void simulator_declare(uint64_t address, uint64_t bytes) { declare_global(address, bytes); }
void simulator_forget() { forget_globals(); }

void simulator_load(const char* text) {
  const auto module = std::make_shared<const std::string>(text);
  for (const std::string& name : kernel_names(*module)) kernels[name].push_back({module});
}

void simulator_unload(const char* text) {
  for (const std::string& name : kernel_names(text)) kernels[name].pop_back();
}

cudaError_t simulator_launch(const char* name, const Launch* launch, void** arguments,
                             size_t count) {
  return guarded([&] {
    require(program(name).kernel.parameters.size() == count, "the number of arguments is wrong");
    run(program(name), *launch, arguments);
  });
}

// Calls `report` with the line of each instruction, and whether any thread has executed it.
cudaError_t simulator_coverage(const char* name, void (*report)(int line, bool ran)) {
  return guarded([&] {
    for (const Instruction& instruction : program(name).code) {
      report(instruction.line, instruction.ran);
    }
  });
}

}  // extern "C"
}  // namespace sim
