// Branches, exits, and the instructions by which the lanes of a warp exchange registers.
#include "decoder.h"

namespace sim {
namespace {

Action branch(Decoder& d) {
  d.allow({"uni"});
  return [target = d.target()](Warp& warp) { warp.jump(target); };
}

Action exit(Decoder&) {
  return [](Warp& warp) { warp.exit(); };
}

Action trap(Decoder&) {
  return [](Warp&) { fail("the kernel trapped"); };
}

Action sleep(Decoder& d) {
  d.need({"u32"});
  d.from();
  return [](Warp& warp) { warp.yield(); };
}

Action set_register_count(Decoder& d) {
  d.choice({"inc", "dec"});
  d.need({"u32", "sync", "aligned"});
  d.constant();
  return do_nothing;
}

// Runs `body` once all lanes of the member mask, the last operand, have come.
template <class Body>
Action collective(Decoder& d, Body body) {
  return [=, members = d.from()](Warp& warp) {
    if (warp.gather(warp.uniform(members))) body(warp);
  };
}

// `value` or `value|predicate`.
std::pair<Slot, Slot> results(Decoder& d) {
  const std::vector<Slot>& slots = d.operand().slots;
  return {slots[0], slots.size() > 1 ? slots[1] : kSink};
}

Action synchronise_warp(Decoder& d) { return collective(d, do_nothing); }

Action elect(Decoder& d) {
  const auto to = results(d);
  return collective(d, [=](Warp& warp) {
    Lanes chosen = {};
    chosen[warp.leader()] = 1;
    warp.set(to.first, Lanes::all(warp.leader()));
    warp.set(to.second, chosen);
  });
}

Action shuffle(Decoder& d) {
  enum { kUp, kDown, kButterfly, kIndex };
  const int mode = d.choice({"up", "down", "bfly", "idx"});
  d.need({"b32"});
  const auto to = results(d);
  const Slot from = d.from(), distance = d.from(), limits = d.from();
  return collective(d, [=](Warp& warp) {
    Lanes values, valid;
    for (int lane : Each{warp.active}) {
      const int b = warp[distance][lane] & 31, segment = warp[limits][lane] >> 8 & 31;
      const int edge = (lane & segment) | (warp[limits][lane] & 31 & ~segment);
      const int sources[] = {lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)};
      valid[lane] = mode == kUp ? sources[mode] >= edge : sources[mode] <= edge;
      const int source = valid[lane] ? sources[mode] : lane;
      values[lane] = warp.active >> source & 1 ? warp[from][source] : ~uint64_t{0};
    }
    warp.set(to.first, values);
    warp.set(to.second, valid);
  });
}

Action vote(Decoder& d) {
  const int mode = d.choice({"ballot", "any", "all"});
  d.need({mode == 0 ? "b32" : "pred"});
  const Slot to = d.to(), predicate = d.from();
  return collective(d, [=](Warp& warp) {
    const Mask ayes = warp.true_lanes(predicate) & warp.active;
    const Mask outcomes[] = {ayes, ayes != 0, ayes == warp.active};
    warp.set(to, Lanes::all(outcomes[mode]));
  });
}

const Instructions instructions = {
    {"bra", branch},
    {"ret", exit},
    {"exit", exit},
    {"trap", trap},
    {"nanosleep", sleep},
    {"setmaxnreg", set_register_count},
    {"bar.warp.sync", synchronise_warp},
    {"elect.sync", elect},
    {"shfl.sync", shuffle},
    {"vote.sync", vote},
};

}  // namespace
}  // namespace sim
