// Cluster launch control: a running cluster takes over the work of one that has not started.
#include <cstring>

#include "mbarrier.h"
#include "memory.h"

namespace sim {
namespace {

// The 128 bits are opaque. A refusal holds an index that no grid has.
struct Answer {
  uint3 first_block = {~0u, ~0u, ~0u};
  uint32_t cancelled = 0;
};

Action try_cancel(Decoder& d) {
  d.need({"async", "shared::cta", "mbarrier::complete_tx::bytes", "b128"});
  const bool to_all = d.take("multicast::cluster::all");
  const Address to = d.address(), barrier = d.address();
  return [=](Warp& warp) {
    Grid& grid = warp.cluster.grid;
    for (int lane : Each{warp.active}) {
      require(!warp.block.saw_cancel_fail, "a block may not ask again once it has been refused");
      Answer answer;
      // The hardware may refuse while clusters remain, to make room for another kernel.
      if (grid.started < grid.clusters && random_below(8)) answer = {grid.take_cluster(), 1};
      for (const Block& block : warp.cluster.blocks) {
        if (!to_all && &block != &warp.block) continue;
        const uint32_t signal = block.address_of(barrier.of(warp, lane));
        const Access access = {end_of_phase(warp, signal), warp.line, Use::kWrite, Proxy::kAsync};
        const uint32_t target = block.address_of(to.of(warp, lane));
        std::memcpy(shared_bytes(warp, target, sizeof answer, access), &answer, sizeof answer);
        complete_bytes(warp, signal, sizeof answer);
      }
    }
  };
}

Answer answer_in(const Warp& warp, Slot slot, int lane) {
  return std::bit_cast<Answer>(std::array{warp[slot][lane], warp[slot + 1][lane]});
}

Action is_cancelled(Decoder& d) {
  const Slot to = d.to(), from = d.from();
  return [=](Warp& warp) {
    for (int lane : Each{warp.active}) {
      warp.at(to, lane) = answer_in(warp, from, lane).cancelled;
      warp.block.saw_cancel_fail |= !warp[to][lane];
    }
  };
}

Action first_block(Decoder& d) {
  const std::vector<Slot> to = d.to_list(4);
  return [=, from = d.from()](Warp& warp) {
    for (int lane : Each{warp.active}) {
      const auto [x, y, z] = answer_in(warp, from, lane).first_block;
      warp.at(to[0], lane) = x, warp.at(to[1], lane) = y, warp.at(to[2], lane) = z;
    }
  };
}

const Instructions instructions = {
    {"clusterlaunchcontrol.try_cancel", try_cancel},
    {"clusterlaunchcontrol.query_cancel.is_canceled.pred.b128", is_cancelled},
    {"clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128", first_block},
};

}  // namespace
}  // namespace sim
