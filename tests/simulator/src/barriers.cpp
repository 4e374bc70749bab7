// The barriers of a block and of a cluster, the fences, and the wait for the previous kernel.
#include <utility>

#include "decoder.h"

namespace sim {

void Barrier::settle(uint32_t live_threads) {
  if (arrived == 0 || arrived < (expected ? expected : live_threads)) return;
  require(expected == 0 || arrived == expected, "more threads came to a barrier than it expects");
  released = std::exchange(gathering, {});
  for (const auto& [warp, lanes] : std::exchange(sleepers, {})) {
    warp->acquire(released);
    warp->asleep &= ~lanes;
  }
  arrived = 0;
  ++phase;
}

namespace {

template <bool kWait>
Action block_barrier(Decoder& d) {
  d.allow({"aligned"});
  const Slot number = d.from(), threads = d.more() ? d.from() : kSink;
  return [=](Warp& warp) {
    require(warp.uniform(number) < std::size(warp.block.barriers), "there is no such barrier");
    Barrier& barrier = warp.block.barriers[warp.uniform(number)];
    const uint32_t expected = threads == kSink ? 0 : warp.uniform(threads);
    require(barrier.arrived == 0 || barrier.expected == expected,
            "the threads at a barrier disagree on their number");
    barrier.expected = expected;
    barrier.arrived += std::popcount(warp.active);
    warp.release(barrier.gathering);
    if (kWait) {
      barrier.sleepers.emplace_back(&warp, warp.active);
      warp.asleep |= warp.active;
    }
    barrier.settle(warp.block.live_threads);
    warp.yield();
  };
}

// A relaxed arrival publishes only the mbarriers that were initialised before their fence.
Action arrive_at_cluster(Decoder& d) {
  d.allow({"aligned"});
  return [relaxed = d.option({"release", "relaxed"}) == 1](Warp& warp) {
    Barrier& barrier = warp.cluster.barrier;
    const Queue& inits = warp.barrier_inits;
    if (relaxed) {
      barrier.gathering.seen.add(
          {inits.agent, waived(kInitFence) ? inits.closed : warp.fenced_inits});
    } else {
      warp.release(barrier.gathering);
    }
    warp.cluster_phase = barrier.phase;
    barrier.arrived += std::popcount(warp.active);
    barrier.settle(warp.cluster.live_threads());
  };
}

Action wait_for_cluster(Decoder& d) {
  d.allow({"aligned", "acquire"});
  return [](Warp& warp) {
    const Barrier& barrier = warp.cluster.barrier;
    if (barrier.phase == warp.cluster_phase) return warp.stall();
    warp.acquire(barrier.released);
  };
}

Action fence_inits(Decoder&) {
  return [](Warp& warp) { warp.fenced_inits = warp.barrier_inits.closed; };
}

Action fence_async_proxy(Decoder& d) {
  if (d.space() == Space::kGlobal) return do_nothing;  // global memory has no history
  return [](Warp& warp) {
    warp.knowledge.fenced.add(warp.knowledge.seen);
    warp.tick();
  };
}

Action wait_for_previous_kernel(Decoder&) {
  return [](Warp& warp) { warp.knowledge.seen.add(kPreviousKernel); };
}

// A dependent kernel is always taken to have started early.
Action let_next_kernel_start(Decoder&) { return do_nothing; }

const Instructions instructions = {
    {"bar.sync", block_barrier<true>},
    {"barrier.sync", block_barrier<true>},
    {"bar.arrive", block_barrier<false>},
    {"barrier.arrive", block_barrier<false>},
    {"barrier.cluster.arrive", arrive_at_cluster},
    {"barrier.cluster.wait", wait_for_cluster},
    {"fence.mbarrier_init.release.cluster", fence_inits},
    {"fence.proxy.async", fence_async_proxy},
    {"griddepcontrol.wait", wait_for_previous_kernel},
    {"griddepcontrol.launch_dependents", let_next_kernel_start},
};

}  // namespace
}  // namespace sim
