// Loads, stores, atomics and the arithmetic of addresses.
#include <algorithm>
#include <cstring>

#include "memory.h"

namespace sim {
namespace {

void allow_cache_hints(Decoder& d) {
  d.allow({"nc", "ca", "cg", "cs", "volatile", "L2::64B", "L2::128B", "L2::256B", "L1::evict_first",
           "L1::evict_last", "L1::no_allocate"});
}

// The registers of a load or a store. One of 128 bits counts as two.
struct Vector {
  Vector(Decoder& d, bool loads) : type(d.type()) {
    const size_t count = std::max(d.number("v"), 1);
    slots = loads ? d.to_list(count) : d.from_list(count);
    if (type.bits == 128) type.bits = 64, slots.push_back(slots[0] + 1);
  }
  uint32_t bytes() const { return slots.size() * type.bytes(); }

  Type type;
  std::vector<Slot> slots;
};

// Calls `body` with an unsigned integer of this size.
template <class Body>
Action with_word(Type type, const Body& body) {
  const int bytes = type.bytes();
  return bytes == 1   ? body(uint8_t{})
         : bytes == 2 ? body(uint16_t{})
         : bytes == 4 ? body(uint32_t{})
                      : body(uint64_t{});
}

Action load(Decoder& d) {
  allow_cache_hints(d);
  const Space space = d.space();
  const Vector vector(d, true);
  const Address address = d.address();
  return with_word(vector.type, [&]<class Word>(Word) -> Action {
    return [=, extend = Extend({vector.type.kind, 8 * sizeof(Word)})](Warp& warp) {
      for (int lane : Each{warp.active}) {
        const uint8_t* from =
            bytes_at(warp, space, address.of(warp, lane), vector.bytes(), Use::kRead);
        for (Slot slot : vector.slots) {
          Word word;
          std::memcpy(&word, from, sizeof word);
          warp.at(slot, lane) = extend(word);
          from += sizeof word;
        }
      }
    };
  });
}

Action store(Decoder& d) {
  allow_cache_hints(d);
  const Space space = d.space();
  const Address address = d.address();
  const Vector vector(d, false);
  return with_word(vector.type, [&]<class Word>(Word) -> Action {
    return [=](Warp& warp) {
      for (int lane : Each{warp.active}) {
        uint8_t* to = bytes_at(warp, space, address.of(warp, lane), vector.bytes(), Use::kWrite);
        for (Slot slot : vector.slots) {
          std::memcpy(to, &warp[slot].at[lane], sizeof(Word));
          to += sizeof(Word);
        }
      }
    };
  });
}

// Atomics do not race with each other, and they order nothing.
Action atomic(Decoder& d) {
  const Space space = d.space();
  const bool add = d.choice({"max", "add"});
  d.need({"u32"});
  const Slot to = d.to();
  const Address address = d.address();
  return [=, from = d.from()](Warp& warp) {
    for (int lane : Each{warp.active}) {
      uint8_t* bytes = bytes_at(warp, space, address.of(warp, lane), 4, Use::kAtomic);
      const uint32_t value = warp[from][lane];
      uint32_t& word = *reinterpret_cast<uint32_t*>(bytes);
      warp.at(to, lane) = word;
      word = add ? word + value : std::max(word, value);
    }
  };
}

// Lane 8i + r names row r of matrix i. A lane holds word lane % 4 of row lane / 4 of each matrix.
template <Use kUse>
Action move_matrices(Decoder& d) {
  constexpr bool kLoad = kUse == Use::kRead;
  d.need({"sync", "aligned", "m8n8", "b16"});
  const Space space = d.space();
  const int count = 1 << d.choice({"x1", "x2", "x4"});
  std::vector<Slot> slots;
  if (kLoad) slots = d.to_list(count);
  const Address address = d.address();
  if (!kLoad) slots = d.from_list(count);
  return [=](Warp& warp) {
    if (!warp.gather()) return;
    uint32_t* rows[kWarpSize];
    for (int lane = 0; lane < 8 * count; ++lane) {
      rows[lane] =
          reinterpret_cast<uint32_t*>(bytes_at(warp, space, address.of(warp, lane), 16, kUse));
    }
    for (int i = 0; i < count; ++i) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        uint32_t& word = rows[8 * i + lane / 4][lane % 4];
        if (kLoad) {
          warp.at(slots[i], lane) = word;
        } else {
          word = warp[slots[i]][lane];
        }
      }
    }
  };
}

Action convert_address(Decoder& d) {
  const bool to_generic = !d.take("to");
  const Space space = d.space();
  d.need({"u64"});
  const Slot to = d.to(), from = d.from();
  return [=](Warp& warp) {
    const uint64_t base = space == Space::kGlobal      ? 0
                          : space == Space::kParameter ? uint64_t(warp.cluster.grid.parameters)
                                                       : kSharedWindow;
    warp.compute(to, [=](uint64_t a) { return to_generic ? a + base : a - base; }, from);
  };
}

Action address_in_other_block(Decoder& d) {
  d.allow({"shared::cluster"});
  d.choice({"u32", "u64"});
  return each_lane(d, [](uint64_t address, uint64_t rank) {
    return (address & kSharedWindow) | uint32_t(rank) << Block::kRankShift |
           Block::offset_of(address);
  });
}

Action prefetch(Decoder& d) {
  d.space();
  d.choice({"tensormap", "L1", "L2"});
  d.address();
  return do_nothing;
}

Action create_policy(Decoder& d) {
  d.choice({"L2::evict_first", "L2::evict_normal", "L2::evict_last"});
  d.need({"b64"});
  return each_lane(d, [](uint64_t) { return 0; });
}

const Instructions instructions = {
    {"ld", load},
    {"st", store},
    {"atom", atomic},
    {"ldmatrix", move_matrices<Use::kRead>},
    {"stmatrix", move_matrices<Use::kWrite>},
    {"cvta", convert_address},
    {"mapa", address_in_other_block},
    {"prefetch", prefetch},
    {"createpolicy.fractional", create_policy},
};

}  // namespace
}  // namespace sim
