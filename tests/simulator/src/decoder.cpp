#include "decoder.h"

#include <algorithm>
#include <charconv>
#include <string>

namespace sim {
namespace {

const std::map<std::string_view, Type> kTypes = {
    {"pred", {Type::kBits, 1}},       {"b8", {Type::kBits, 8}},
    {"b16", {Type::kBits, 16}},       {"b32", {Type::kBits, 32}},
    {"b64", {Type::kBits, 64}},       {"b128", {Type::kBits, 128}},
    {"u8", {Type::kUnsigned, 8}},     {"u16", {Type::kUnsigned, 16}},
    {"u32", {Type::kUnsigned, 32}},   {"u64", {Type::kUnsigned, 64}},
    {"s8", {Type::kSigned, 8}},       {"s16", {Type::kSigned, 16}},
    {"s32", {Type::kSigned, 32}},     {"s64", {Type::kSigned, 64}},
    {"f32", {Type::kFloat, 32}},      {"f32x2", {Type::kFloat, 32, 2}},
    {"f16", {Type::kFloat, 16}},      {"f16x2", {Type::kFloat, 16, 2}},
    {"bf16", {Type::kBfloat, 16}},    {"bf16x2", {Type::kBfloat, 16, 2}},
    {"e4m3x2", {Type::kFloat, 8, 2}}, {"e2m1x2", {Type::kFloat, 4, 2}},
};

std::map<std::string, Instructions::Decode>& decoders() {
  static std::map<std::string, Instructions::Decode> table;
  return table;
}

Action decode(const Kernel& kernel, const Statement& statement) {
  const std::string& opcode = statement.opcode;
  const auto last = kTypes.find(std::string_view(opcode).substr(opcode.rfind('.') + 1));
  const bool floating = last != kTypes.end() && !last->second.is_integer();
  for (size_t length = opcode.size(); length != opcode.npos;
       length = opcode.rfind('.', length - 1)) {
    const std::string name = opcode.substr(0, length);
    auto found = decoders().find(floating ? name + ":float" : name);
    if (found == decoders().end()) found = decoders().find(name);
    if (found == decoders().end()) continue;
    Decoder decoder(kernel, statement, length);
    Action action = found->second(decoder);
    decoder.finish();
    return action;
  }
  fail("this opcode is not modelled");
}

}  // namespace

Instructions::Instructions(std::initializer_list<std::pair<const char*, Decode>> table) {
  decoders().insert(table.begin(), table.end());
}

Program::Program(Kernel parsed) : kernel(std::move(parsed)) {
  for (uint64_t value : kernel.constants) constants.push_back(Lanes::all(value));
  for (const Statement& statement : kernel.statements) {
    const Operand& guard = statement.guard;
    try {
      code.push_back({decode(kernel, statement), guard.slots.empty() ? kSink : guard.slots[0],
                      guard.negated ? kAllLanes : 0, statement.line, statement.target >= 0});
    } catch (const Fault& fault) {
      fail("line %d: %s: %s", statement.line, statement.opcode.c_str(), fault.what());
    }
  }
}

Decoder::Decoder(const Kernel& kernel, const Statement& statement, size_t name_length)
    : kernel_(kernel), statement_(statement) {
  for (auto rest = std::string_view(statement.opcode).substr(name_length); !rest.empty();) {
    modifiers_.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(1 + modifiers_.back().size());
  }
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

void Decoder::need(Words modifiers) {
  for (std::string_view modifier : modifiers) choice({modifier});
}

void Decoder::allow(Words modifiers) {
  for (std::string_view modifier : modifiers) take(modifier);
}

int Decoder::option(Words modifiers) {
  for (size_t i = 0; i < modifiers.size(); ++i) {
    if (take(modifiers.begin()[i])) return i;
  }
  return -1;
}

int Decoder::choice(Words modifiers) {
  const int index = option(modifiers);
  if (index >= 0) return index;
  std::string names;
  for (std::string_view name : modifiers) names.append(names.empty() ? "." : " or .").append(name);
  fail("it is not modelled without %s", names.c_str());
}

int Decoder::number(std::string_view prefix, std::string_view suffix) {
  for (std::string_view modifier : modifiers_) {
    if (!modifier.starts_with(prefix)) continue;
    int value;
    const auto [rest, error] =
        std::from_chars(modifier.begin() + prefix.size(), modifier.end(), value);
    if (error != std::errc{} || std::string_view(rest, modifier.end()) != suffix) continue;
    take(modifier);
    return value;
  }
  return 0;
}

Type Decoder::type() {
  for (std::string_view modifier : modifiers_) {
    if (kTypes.contains(modifier) && take(modifier)) return kTypes.at(modifier);
  }
  fail("its type is not modelled");
}

Type Decoder::integer() {
  const Type result = type();
  require(result.is_integer() && result.bits <= 64, "its type is not modelled");
  return result;
}

Space Decoder::space() {
  if (take("shared::cluster")) return Space::kSharedCluster;
  if (take("shared") || take("shared::cta")) return Space::kShared;
  if (take("param") || take("param::entry")) return Space::kParameter;
  return take("global") ? Space::kGlobal : Space::kGeneric;
}

const Operand& Decoder::operand() {
  require(more(), "an operand is missing");
  return statement_.operands[next_++];
}

std::vector<Slot> Decoder::from_list(size_t count) {
  const Operand& list = operand();
  require(list.slots.size() == count && !list.negated && list.offset == 0,
          "the form of an operand is not modelled");
  return list.slots;
}

std::vector<Slot> Decoder::to_list(size_t count) {
  std::vector<Slot> slots = from_list(count);
  require(std::ranges::min(slots) >= 0, "a result must go to a register");
  return slots;
}

Slot Decoder::to() { return to_list(1)[0]; }
Slot Decoder::from() { return from_list(1)[0]; }

Address Decoder::address() {
  const Operand& address = operand();
  require(address.slots.size() == 1, "the form of an address is not modelled");
  return {address.slots[0], address.offset};
}

uint64_t Decoder::constant() {
  const Slot slot = from();
  require(slot < 0, "an operand must be a constant");
  return kernel_.constants[~slot];
}

void Decoder::finish() const {
  if (!modifiers_.empty()) {
    fail("the modifier .%s is not modelled", std::string(modifiers_[0]).c_str());
  }
  require(!more(), "its last operand is not modelled");
}

}  // namespace sim
