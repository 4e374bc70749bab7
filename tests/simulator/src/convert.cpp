// cvt, between integers and floating-point formats.
#include <algorithm>
#include <cmath>

#include "formats.h"

namespace sim {
namespace {

using u64 = uint64_t;

Action from_integer(Decoder& d, Type to, Extend from) {
  if (to.is_integer()) return each_lane(d, [=, cut = Extend(to)](u64 a) { return cut(from(a)); });
  d.need({"rn"});
  require(to.bytes() == 4 && to.count == 1, "this conversion is not modelled");
  return each_lane(
      d, [=](u64 a) { return to_bits(from.sign ? float(int64_t(from(a))) : float(from(a))); });
}

Action to_integer(Decoder& d, Type to, Type from) {
  d.need({"rzi"});
  require(to.bits <= 32 && from.count == 1, "this conversion is not modelled");
  const double least = -double(Extend(to).sign), most = least + low_bits(to.bits);
  return each_lane(d, [=](u64 a) -> int64_t {
    const double value = widen(from, a);
    return std::isnan(value) ? 0 : std::clamp(value, least, most);
  });
}

// To [0, 1]. A NaN and -0 become 0.
Action saturate(Decoder& d) {
  d.need({"sat"});
  return each_lane(d,
                   [](u64 a) { return to_float(a) > 0 ? to_bits(std::min(to_float(a), 1.f)) : 0; });
}

Action convert(Decoder& d) {
  const Type to = d.type(), from = d.type();
  if (from.is_integer()) return from_integer(d, to, Extend(from));
  if (to.is_integer()) return to_integer(d, to, from);
  if (to.bits == 32 && from.bits == 32) return saturate(d);
  if (to.bits == 32 && from.kind == Type::kBfloat) {
    return each_lane(d, [](u64 a) { return a << 16; });  // even a NaN keeps its bits
  }
  if (to.bits <= from.bits || from.count == 2) d.need({"rn"});
  if (to.bits <= 8) d.need({"satfinite"});

  const auto one = [=](u64 bits) { return narrow(to, widen(from, bits)); };
  if (to.count == 1) return each_lane(d, one);
  const auto pair = [=](u64 high, u64 low) { return one(high) << to.bits | one(low); };
  if (from.count == 1) return each_lane(d, pair);
  return each_lane(d, [=](u64 both) { return pair(both >> from.bits, both); });
}

const Instructions instructions = {{"cvt", convert}};

}  // namespace
}  // namespace sim
