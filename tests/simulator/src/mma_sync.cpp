// The tensor-core products of one warp, in its registers: NVFP4 on 12.x, and 16-bit values.
#include <cfloat>
#include <cstring>

#include "formats.h"
#include "mma_layout.h"
#include "rounding.h"

namespace sim {
namespace {

constexpr int kRows = 16;

// Runs `multiply(warp, sums)` between reading the sums and writing them.
struct Fragments {
  explicit Fragments(Decoder& d)
      : to(d.to_list(4)), a(d.from_list(4)), b(d.from_list(2)), from(d.from_list(4)) {}

  template <class Multiply>
  Action action(Multiply multiply) const {
    return [=, *this](Warp& warp) {
      if (!warp.gather()) return;
      require(warp.active == kAllLanes, "a lane of the warp has exited");
      float sums[kRows][kTileColumns];
      each_word<sum_word>(warp, from,
                          [&](Word at, uint32_t bits) { sums[at.row][at.word] = to_float(bits); });
      multiply(warp, *this, sums[0]);
      for (int i = 0; i < 4; ++i) {
        for (int lane = 0; lane < kWarpSize; ++lane) {
          warp.at(to[i], lane) = to_bits(sums[sum_word(lane, i).row][sum_word(lane, i).word]);
        }
      }
    };
  }

  template <auto kLayout, class Body>
  static void each_word(const Warp& warp, const std::vector<Slot>& slots, const Body& body) {
    for (size_t i = 0; i < slots.size(); ++i) {
      const Lanes& words = warp[slots[i]];
      for (int lane = 0; lane < kWarpSize; ++lane) body(kLayout(lane, i), words[lane]);
    }
  }

  std::vector<Slot> to, a, b, from;
};

// A register of scales, and the selector {byte-id, thread-id}.
struct Scales {
  explicit Scales(Decoder& d) : bytes(d.from()), selector(d.from_list(2)) {}

  template <auto kLane, int kCount>
  void read(const Warp& warp, Nvfp4Row (&rows)[kCount]) const {
    const int thread = static_cast<uint16_t>(warp[selector[1]][0]);
    require(
        static_cast<uint16_t>(warp[selector[0]][0]) == 0 && kLane(kCount - 1, thread) < kWarpSize,
        "the selector of the scales is out of range");
    for (int row = 0; row < kCount; ++row) {
      std::memcpy(rows[row].scales, &warp[bytes].at[kLane(row, thread)], sizeof rows[row].scales);
    }
  }

  Slot bytes;
  std::vector<Slot> selector;
};

Action nvfp4(Decoder& d) {
  d.need({"kind::mxf4nvf4", "block_scale", "scale_vec::4X", "f32", "e2m1", "e2m1", "f32", "ue4m3"});
  const Fragments fragments(d);
  const Scales a_scales(d), b_scales(d);
  return fragments.action([=](const Warp& warp, const Fragments& slots, float* sums) {
    Nvfp4Row a[kRows], b[kTileColumns];
    const auto into = [](Nvfp4Row* rows) {
      return
          [=](Word at, uint32_t bits) { std::memcpy(rows[at.row].codes + 4 * at.word, &bits, 4); };
    };
    slots.each_word<a_word>(warp, slots.a, into(a));
    slots.each_word<b_word>(warp, slots.b, into(b));
    a_scales.read<a_scale_lane>(warp, a);
    b_scales.read<b_scale_lane>(warp, b);
    multiply_nvfp4(a, kRows, b, kTileColumns, sums, kTileColumns);
  });
}

Action halves(Decoder& d) {
  const bool half = d.choice({"bf16", "f16"});
  d.need({"f32", half ? "f16" : "bf16", "f32"});
  const Type type = {half ? Type::kFloat : Type::kBfloat, 16};
  return Fragments(d).action([=](const Warp& warp, const Fragments& slots, float* sums) {
    HalfRow a[kRows], b[kTileColumns];
    const auto into = [=](HalfRow* rows) {
      return [=](Word at, uint32_t bits) {
        for (int i = 0; i < 2; ++i) rows[at.row][2 * at.word + i] = widen(type, bits >> 16 * i);
      };
    };
    slots.each_word<a_word>(warp, slots.a, into(a));
    slots.each_word<b_word>(warp, slots.b, into(b));
    multiply_halves(a, b, half ? 0x1p-14 : FLT_MIN, sums);
  });
}

const Instructions instructions = {
    {"mma.sync.aligned.m16n8k64.row.col", nvfp4},
    {"mma.sync.aligned.m16n8k16.row.col", halves},
};

}  // namespace
}  // namespace sim
