// Floating-point arithmetic. Each instruction rounds once; ptxas may fuse those without .rn.
#include <cfenv>
#include <cfloat>
#include <cmath>

#include "formats.h"

namespace sim {
namespace {

using u64 = uint64_t;

// `function` takes floats, or doubles for the narrow and packed types. A double has so many more
// bits than those that rounding twice gives the same as rounding once.
template <class... Bits, class Function>
Action arithmetic(Decoder& d, Function function) {
  const Type type = d.type();
  if (type.bits == 32 && type.count == 1) {
    return each_lane(d, [=](Bits... bits) { return to_bits(function(to_float(bits)...)); });
  }
  return each_lane(d, [=](Bits... bits) {
    u64 result = 0;
    for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
      const double value = type.bits == 32 ? function(widen(type, bits >> shift)...)
                                           : function(double{widen(type, bits >> shift)}...);
      result |= narrow(type, value) << shift;
    }
    return result;
  });
}

template <class Operator>
Action binary(Decoder& d) {
  d.allow({"rn"});
  return arithmetic<u64, u64>(d, Operator{});
}

Action reciprocal(Decoder& d) {
  d.need({"rn"});
  return arithmetic<u64>(d, [](auto a) { return 1 / a; });
}

// The hardware's approximations are within 2 units in the last place of these.
Action approximate_quotient(Decoder& d) { return arithmetic<u64, u64>(d, std::divides<>{}); }

Action approximate_power_of_two(Decoder& d) {
  return arithmetic<u64>(d, [flushes = d.take("ftz")](auto a) {
    const auto power = std::exp2(a);
    return flushes && power < FLT_MIN ? 0 : power;
  });
}

Action copy_sign(Decoder& d) {
  return arithmetic<u64, u64>(d, [](auto sign, auto size) { return std::copysign(size, sign); });
}

float fused(float a, float b, float c) { return std::fma(a, b, c); }

// Of narrow values, whose product is exact. It can be a tie that `c` is too small to break in a
// double, so an inexact sum is rounded to odd, which no later rounding takes for a tie.
double fused(double a, double b, double c) {
  const double product = a * b, sum = product + c, kept = sum - product;
  const double lost = (product - (sum - kept)) + (c - kept);
  const bool moves = std::abs(lost) > 0 && std::bit_cast<u64>(sum) % 2 == 0;
  return moves ? std::nextafter(sum, lost * INFINITY) : sum;
}

Action fused_multiply_add(Decoder& d) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
  const int mode = kModes[d.choice({"rn", "rz", "rp", "rm"})];
  Action action =
      arithmetic<u64, u64, u64>(d, [](auto a, auto b, auto c) { return fused(a, b, c); });
  if (mode == FE_TONEAREST) return action;
  return [=](Warp& warp) {
    std::fesetround(mode);
    action(warp);
    std::fesetround(FE_TONEAREST);
  };
}

// -0 is less than +0. A NaN loses, unless the opcode says .NaN.
template <bool kLeast>
Action extreme(Decoder& d) {
  return arithmetic<u64, u64>(d, [nan_wins = d.take("NaN")](auto a, auto b) {
    if (a != a || b != b) return (a != a) == nan_wins ? a : b;
    return (a == b ? std::signbit(a) : a < b) == kLeast ? a : b;
  });
}

Action absolute(Decoder& d) {
  return arithmetic<u64>(d, [](auto a) { return std::abs(a); });
}

Action negate(Decoder& d) { return arithmetic<u64>(d, std::negate<>{}); }

Action compare(Decoder& d) {
  // Bits 0 to 3 of the index accept less, equal, greater and unordered.
  const u64 accepted = 1 + d.choice({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                     "leu", "gtu", "neu", "geu"});
  d.need({"f32"});
  return each_lane(d, [=](u64 a, u64 b) {
    const float x = to_float(a), y = to_float(b);
    return accepted >> (x < y ? 0 : x == y ? 1 : x > y ? 2 : 3);
  });
}

const Instructions instructions = {
    {"add:float", binary<std::plus<>>},
    {"sub:float", binary<std::minus<>>},
    {"mul:float", binary<std::multiplies<>>},
    {"div:float", binary<std::divides<>>},
    {"div.approx", approximate_quotient},
    {"ex2.approx", approximate_power_of_two},
    {"copysign", copy_sign},
    {"rcp:float", reciprocal},
    {"fma:float", fused_multiply_add},
    {"min:float", extreme<true>},
    {"max:float", extreme<false>},
    {"abs:float", absolute},
    {"neg:float", negate},
    {"setp:float", compare},
};

}  // namespace
}  // namespace sim
