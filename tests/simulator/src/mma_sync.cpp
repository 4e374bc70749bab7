// The tensor-core products of one warp, in its registers: NVFP4 on 12.x, and 16-bit values.
// The layouts are the emulation's, which its tests hold against CuTe's.
#include <cfloat>
#include <cstring>

#include "formats.h"
#include "rounding.h"
#include "sm12x/mma_layout.h"

namespace sim {
namespace {

using namespace emulation;

constexpr int kRows = 16, kRowWords = 8, kWordCodes = 8, kSums = 4;

// The registers that every shape has.
struct Fragments {
  explicit Fragments(Decoder& d)
      : to(d.to_list(kSums)), a(d.from_list(4)), b(d.from_list(2)), from(d.from_list(kSums)) {}

  std::vector<Slot> to, a, b, from;
};

// Calls `put(row, index, word)` for an operand. A word holds 8 codes, or two values of 16 bits.
template <auto kHolder, int kCount, class Put>
void each_word(const Warp& warp, const std::vector<Slot>& slots, const Put& put) {
  for (int row = 0; row < kCount; ++row) {
    for (int index = 0; index < kRowWords; ++index) {
      const Holder holder = kHolder(row, index * kWordCodes);
      put(row, index, static_cast<uint32_t>(warp[slots[holder.value / kWordCodes]][holder.lane]));
    }
  }
}

// Runs `multiply(warp, sums)` between reading the sums and writing them.
template <class Multiply>
Action product(const Fragments& slots, Multiply multiply) {
  return [=](Warp& warp) {
    if (!warp.gather()) return;
    require(warp.active == kAllLanes, "a lane of the warp has exited");
    float sums[kRows][kTileColumns];
    const auto sum = [&](int lane, int i) -> float& {
      return sums[sum_row(lane, i)][sum_column(lane, i)];
    };
    for (int i = 0; i < kSums; ++i) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        sum(lane, i) = to_float(warp[slots.from[i]][lane]);
      }
    }
    multiply(warp, sums[0]);
    for (int i = 0; i < kSums; ++i) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        warp.at(slots.to[i], lane) = to_bits(sum(lane, i));
      }
    }
  };
}

// A register of scales, and the selector {byte-id, thread-id}.
struct Scales {
  explicit Scales(Decoder& d) : bytes(d.from()), selector(d.from_list(2)) {}

  template <auto kHolder, int kCount>
  void read(const Warp& warp, Nvfp4Row (&rows)[kCount]) const {
    const uint16_t byte = warp[selector[0]][0], thread = warp[selector[1]][0];
    require(byte == 0 && kHolder(thread, kCount - 1, 0).lane < kWarpSize,
            "the selector of the scales is out of range");
    for (int row = 0; row < kCount; ++row) {
      const int lane = kHolder(thread, row, 0).lane;
      std::memcpy(rows[row].scales, &warp[bytes].at[lane], sizeof rows[row].scales);
    }
  }

  Slot bytes;
  std::vector<Slot> selector;
};

Action codes(Decoder& d) {
  d.need({"kind::mxf4nvf4", "block_scale", "scale_vec::4X", "f32", "e2m1", "e2m1", "f32", "ue4m3"});
  const Fragments slots(d);
  const Scales a_scales(d), b_scales(d);
  return product(slots, [=](const Warp& warp, float* sums) {
    Nvfp4Row a[kRows], b[kTileColumns];
    const auto into = [](Nvfp4Row* rows) {
      return [=](int row, int index, uint32_t word) {
        std::memcpy(rows[row].codes + index * sizeof word, &word, sizeof word);
      };
    };
    each_word<a_holder, kRows>(warp, slots.a, into(a));
    each_word<b_holder, kTileColumns>(warp, slots.b, into(b));
    a_scales.read<a_scale_holder>(warp, a);
    b_scales.read<b_scale_holder>(warp, b);
    multiply_nvfp4(a, kRows, b, kTileColumns, sums, kTileColumns);
  });
}

Action halves(Decoder& d) {
  const bool half = d.choice({"bf16", "f16"});
  d.need({"f32", half ? "f16" : "bf16", "f32"});
  const Type type = {half ? Type::kFloat : Type::kBfloat, 16};
  const Fragments slots(d);
  return product(slots, [=](const Warp& warp, float* sums) {
    HalfRow a[kRows], b[kTileColumns];
    const auto into = [=](HalfRow* rows) {
      return [=](int row, int index, uint32_t word) {
        for (int i = 0; i < 2; ++i) rows[row][2 * index + i] = widen(type, word >> 16 * i);
      };
    };
    each_word<a_holder, kRows>(warp, slots.a, into(a));
    each_word<b_holder, kTileColumns>(warp, slots.b, into(b));
    multiply_halves(a, b, half ? 0x1p-14 : FLT_MIN, sums);
  });
}

const Instructions instructions = {
    {"mma.sync.aligned.m16n8k64.row.col", codes},
    {"mma.sync.aligned.m16n8k16.row.col", halves},
};

}  // namespace
}  // namespace sim
