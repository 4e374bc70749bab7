// A kernel's PTX, with every name turned into a number. It knows no opcode but `bra`.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

// From 0 up, a register; one of 128 bits takes two slots. Below 0, the constant ~slot.
using Slot = int;
constexpr Slot kSink = 0;  // `_`

// The system keeps the start of shared memory for itself.
constexpr uint32_t kReservedShared = 1024;

// `a`, `!a`, `a|b`, `{a, b}`, `[a + offset]` or `[a, {b, c}]`.
struct Operand {
  std::vector<Slot> slots;
  int64_t offset = 0;
  bool negated = false;
  bool predicate = false;  // the first slot was declared as one
};

struct Statement {
  std::string opcode;  // with its modifiers
  Operand guard;       // no slots if there is none
  std::vector<Operand> operands;
  int target = -1;  // of a branch
  int line = 0;
};

struct Parameter {
  uint32_t offset, bytes;
};

struct Kernel {
  std::vector<Statement> statements;
  std::vector<uint64_t> constants;
  int registers = 1;
  std::map<std::string, Slot> special_registers;
  std::map<Slot, uint32_t> shared_offsets;  // registers that hold the address of a variable
  uint32_t dynamic_shared_offset = kReservedShared;
  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  std::map<std::string, std::array<uint32_t, 3>> tuning;  // .maxntid and the like
};

std::vector<std::string> kernel_names(std::string_view module);
Kernel parse(std::string_view module, std::string_view name);

}  // namespace sim
