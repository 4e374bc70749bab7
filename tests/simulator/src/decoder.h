// Turns a statement into an action. A decoder takes each modifier and operand that it models, and
// whatever it leaves is an error, so nothing is ignored by accident.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "machine.h"

namespace sim {

struct Type {
  enum Kind { kBits, kUnsigned, kSigned, kFloat, kBfloat } kind;
  int bits;       // of one value
  int count = 1;  // 2 for f16x2

  bool is_integer() const { return kind <= kSigned; }
  int bytes() const { return bits * count / 8; }
};

// Cuts a register down to an integer type, and extends it to 64 bits as that type does.
struct Extend {
  explicit Extend(Type type)
      : mask(low_bits(type.bits)), sign(type.kind == Type::kSigned ? mask / 2 + 1 : 0) {}
  uint64_t operator()(uint64_t value) const { return ((value & mask) ^ sign) - sign; }
  uint64_t ordered(uint64_t value) const { return (value & mask) ^ sign; }  // compares as unsigned

  uint64_t mask, sign;
};

enum class Space { kGeneric, kGlobal, kShared, kSharedCluster, kParameter };

struct Address {
  Slot base;
  int64_t offset;

  uint64_t of(const Warp& warp, int lane) const { return warp[base][lane] + offset; }
};

class Decoder {
 public:
  using Words = std::initializer_list<std::string_view>;

  Decoder(const Kernel& kernel, const Statement& statement, size_t name_length);

  bool take(std::string_view modifier);
  void need(Words modifiers);
  void allow(Words modifiers);  // for those that make no difference here, such as cache hints
  int option(Words modifiers);  // the index of the one that is there, or -1
  int choice(Words modifiers);  // one must be there
  int number(std::string_view prefix, std::string_view suffix = "");  // as in .x4; 0 if absent
  Type type();
  Type integer();
  Space space();

  bool more() const { return next_ < statement_.operands.size(); }
  const Operand& operand();
  Slot to();
  Slot from();
  std::vector<Slot> to_list(size_t count);
  std::vector<Slot> from_list(size_t count);
  Address address();
  uint64_t constant();
  int target() const { return statement_.target; }

  void finish() const;

 private:
  const Kernel& kernel_;
  const Statement& statement_;
  std::vector<std::string_view> modifiers_;
  size_t next_ = 0;
};

// A file names its instructions in a constant of this type. The longest name that starts an opcode
// is taken, and "add:float" goes before "add" if the opcode ends in a floating-point type.
struct Instructions {
  using Decode = Action (*)(Decoder&);
  Instructions(std::initializer_list<std::pair<const char*, Decode>> decoders);
};

// `to = function(a, ...)` in each lane, for a function of one to three registers.
template <class Function>
Action each_lane(Decoder& d, Function function) {
  const Slot to = d.to(), a = d.from();
  if constexpr (std::is_invocable_v<Function, uint64_t>) {
    return [=](Warp& warp) { warp.compute(to, function, a); };
  } else if constexpr (const Slot b = d.from(); std::is_invocable_v<Function, uint64_t, uint64_t>) {
    return [=](Warp& warp) { warp.compute(to, function, a, b); };
  } else {
    return [=, c = d.from()](Warp& warp) { warp.compute(to, function, a, b, c); };
  }
}

inline void do_nothing(Warp&) {}

}  // namespace sim
