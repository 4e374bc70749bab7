// Integer arithmetic, bit operations and moves.
#include <algorithm>

#include "decoder.h"

namespace sim {
namespace {

using u64 = uint64_t;

template <class Operator>
Action wrapping(Decoder& d) {
  d.integer();
  return each_lane(d, [](u64 a, u64 b) { return Operator{}(a, b); });
}

template <bool kAdd>
Action multiply(Decoder& d) {
  const bool high = d.choice({"lo", "wide", "hi"}) == 2;
  const Type type = d.integer();
  const auto with = [&](auto product) {
    if constexpr (kAdd) {
      return each_lane(d, [=](u64 a, u64 b, u64 c) { return product(a, b) + c; });
    } else {
      return each_lane(d, product);
    }
  };
  const Extend extend(type);
  if (!high) return with([=](u64 a, u64 b) { return extend(a) * extend(b); });
  return with([=](u64 a, u64 b) -> u64 {
    if (extend.sign) return __int128{int64_t(extend(a))} * int64_t(extend(b)) >> type.bits;
    return static_cast<unsigned __int128>(extend(a)) * extend(b) >> type.bits;
  });
}

// A division by zero is no error on a GPU; its result is unspecified.
template <class Operator>
Action divide(Decoder& d) {
  return each_lane(d, [extend = Extend(d.integer())](u64 a, u64 b) -> u64 {
    a = extend(a), b = extend(b);
    if (b == 0) return ~u64{0};
    return extend.sign ? Operator{}(__int128{int64_t(a)}, int64_t(b)) : Operator{}(a, b);
  });
}

template <bool kLeast>
Action extreme(Decoder& d) {
  return each_lane(d, [extend = Extend(d.integer())](u64 a, u64 b) {
    return (extend.ordered(a) < extend.ordered(b)) == kLeast ? a : b;
  });
}

Action absolute(Decoder& d) {
  return each_lane(d, [sign = Extend(d.integer()).sign](u64 a) { return a & sign ? -a : a; });
}

Action negate(Decoder& d) {
  d.integer();
  return each_lane(d, [](u64 a) { return -a; });
}

Action invert(Decoder& d) {
  d.integer();
  return each_lane(d, [](u64 a) { return ~a; });
}

Action compare(Decoder& d) {
  // Bits 0, 1 and 2 of the index accept less, equal and greater.
  const u64 accepted = d.choice({"lt", "eq", "le", "gt", "ne", "ge"}) + 1;
  return each_lane(d, [=, extend = Extend(d.integer())](u64 a, u64 b) {
    a = extend.ordered(a), b = extend.ordered(b);
    return accepted >> (u64{a >= b} + u64{a > b});
  });
}

Action select(Decoder& d) {
  d.type();
  return each_lane(d, [](u64 a, u64 b, u64 first) { return first & 1 ? a : b; });
}

Action shift_left(Decoder& d) {
  d.integer();
  return each_lane(
      d, [](u64 a, u64 count) { return (count & UINT32_MAX) < 64 ? a << count % 64 : 0; });
}

u64 shifted_right(Extend extend, u64 value, u64 count) {
  const u64 fill = value & extend.sign ? ~u64{0} : 0;
  return (count < 64 ? (extend(value) ^ fill) >> count % 64 : 0) ^ fill;
}

Action shift_right(Decoder& d) {
  return each_lane(d, [extend = Extend(d.integer())](u64 a, u64 count) {
    return shifted_right(extend, a, count & UINT32_MAX);
  });
}

Action funnel_shift(Decoder& d) {
  const bool left = d.choice({"r", "l"}), wrap = d.choice({"clamp", "wrap"});
  d.need({"b32"});
  return each_lane(d, [=](u64 low, u64 high, u64 count) {
    const u64 both = high << 32 | (low & UINT32_MAX);
    count = wrap ? count % 32 : std::min<u64>(count & UINT32_MAX, 32);
    return left ? both << count >> 32 : both >> count;
  });
}

Action logic3(Decoder& d) {
  d.need({"b32"});
  const Slot to = d.to(), a = d.from(), b = d.from(), c = d.from();
  const auto look_up = [table = d.constant()](u64 a, u64 b, u64 c) {
    u64 result = 0;
    for (int row = 0; row < 8; ++row) {
      result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
  };
  return [=](Warp& warp) { warp.compute(to, look_up, a, b, c); };
}

Action permute(Decoder& d) {
  d.need({"b32"});
  return each_lane(d, [](u64 low, u64 high, u64 selectors) {
    const u64 both = high << 32 | (low & UINT32_MAX);
    u64 result = 0;
    for (int i = 0; i < 4; ++i, selectors >>= 4) {
      const u64 byte = both >> (selectors & 7) * 8 & 0xFF;
      result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
    }
    return result;
  });
}

Action extract_field(Decoder& d) {
  return each_lane(d, [type = d.integer()](u64 a, u64 position, u64 length) -> u64 {
    if (length % 256 == 0) return 0;
    return Extend({type.kind, int(length % 256)})(shifted_right(Extend(type), a, position % 256));
  });
}

Action insert_field(Decoder& d) {
  d.integer();
  const Slot to = d.to(), field = d.from(), base = d.from(), position = d.from(), length = d.from();
  const auto insert = [](u64 field, u64 base, u64 position, u64 length) {
    const u64 mask = position % 256 < 64 ? low_bits(length % 256) << position % 64 : 0;
    return (base & ~mask) | (field << position % 64 & mask);
  };
  return [=](Warp& warp) { warp.compute(to, insert, field, base, position, length); };
}

Action count_ones(Decoder& d) {
  return each_lane(d, [extend = Extend(d.integer())](u64 a) { return std::popcount(extend(a)); });
}

Action count_leading_zeros(Decoder& d) {
  return each_lane(
      d, [bits = d.integer().bits](u64 a) { return bits - std::bit_width(a & low_bits(bits)); });
}

Action find_top_bit(Decoder& d) {
  const bool as_shift = d.take("shiftamt");
  return each_lane(d, [=, bits = 32 << d.choice({"u32", "u64"})](u64 a) {
    const int width = std::bit_width(a & low_bits(bits));
    return as_shift && width ? bits - width : width - 1;
  });
}

Action reverse_bits(Decoder& d) {
  return each_lane(d, [bits = d.integer().bits](u64 a) {
    u64 result = 0;
    for (int i = 0; i < bits; ++i) result = result << 1 | (a >> i & 1);
    return result;
  });
}

// Either side may be a list of parts, from the low bits up.
Action move(Decoder& d) {
  const int bits = d.type().bits;
  const std::vector<Slot> to = d.operand().slots, from = d.operand().slots;
  require(bits <= 64 && std::ranges::min(to) >= 0, "this form is not modelled");
  if (to.size() == from.size()) {
    require(to.size() == 1, "this form is not modelled");
    return [to = to[0], from = from[0]](Warp& warp) { warp.set(to, warp[from]); };
  }
  return [=, to_bits = bits / to.size(), from_bits = bits / from.size()](Warp& warp) {
    Lanes whole = {};
    for (size_t i = 0; i < from.size(); ++i) {
      const Lanes& part = warp[from[i]];
      const u64 mask = low_bits(from_bits), shift = i * from_bits;
      for (int lane = 0; lane < kWarpSize; ++lane) whole[lane] |= (part[lane] & mask) << shift;
    }
    for (Slot part : to) {
      warp.set(part, whole);
      for (u64& value : whole.at) value >>= to_bits % 64;
    }
  };
}

const Instructions instructions = {
    {"add", wrapping<std::plus<>>},
    {"sub", wrapping<std::minus<>>},
    {"and", wrapping<std::bit_and<>>},
    {"or", wrapping<std::bit_or<>>},
    {"xor", wrapping<std::bit_xor<>>},
    {"mul", multiply<false>},
    {"mad", multiply<true>},
    {"div", divide<std::divides<>>},
    {"rem", divide<std::modulus<>>},
    {"min", extreme<true>},
    {"max", extreme<false>},
    {"abs", absolute},
    {"neg", negate},
    {"not", invert},
    {"setp", compare},
    {"selp", select},
    {"shl", shift_left},
    {"shr", shift_right},
    {"shf", funnel_shift},
    {"lop3", logic3},
    {"prmt", permute},
    {"bfe", extract_field},
    {"bfi", insert_field},
    {"popc", count_ones},
    {"clz", count_leading_zeros},
    {"bfind", find_top_bit},
    {"brev", reverse_bits},
    {"mov", move},
};

}  // namespace
}  // namespace sim
