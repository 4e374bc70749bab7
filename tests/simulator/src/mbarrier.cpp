#include "mbarrier.h"

#include "memory.h"

namespace sim {
namespace {

constexpr uint32_t kBytes = 8;
constexpr int kMostPending = (1 << 20) - 1;  // arrivals or bytes

Mbarrier& find(Warp& warp, uint32_t address) {
  auto& barriers = warp.cluster.owner(address).mbarriers;
  const auto found = barriers.find(Block::offset_of(address));
  if (found == barriers.end()) fail("the mbarrier at %#x is not initialised", address);
  return found->second;
}

// Each use is an atomic access, so it races with an initialisation or an exit that it has not seen.
Mbarrier& use(Warp& warp, uint32_t address, Event stamp) {
  shared_bytes(warp, address, kBytes, {stamp, warp.line, Use::kAtomic, Proxy::kGeneric});
  return find(warp, address);
}

Mbarrier& signal(Warp& warp, uint32_t address, Event stamp) {
  Mbarrier& barrier = use(warp, address, stamp);
  if (!warp.knowledge.seen.has({barrier.agent, barrier.phase})) {
    fail("race on the mbarrier at %#x: this signal could fall in the phase before", address);
  }
  return barrier;
}

void settle(Mbarrier& barrier) {
  require(barrier.pending >= 0, "an mbarrier has more arrivals than it expects");
  require(std::abs(barrier.bytes) <= kMostPending, "an mbarrier's count of bytes overflows");
  if (barrier.pending > 0 || barrier.bytes != 0) return;
  barrier.pending = barrier.expected;
  barrier.gathering.seen.add({barrier.agent, ++barrier.phase});
  barrier.released = barrier.gathering;
}

Action initialise(Decoder& d) {
  const Space space = d.space();
  d.need({"b64"});
  const Address where = d.address();
  return [=, arrivals = d.from()](Warp& warp) {
    const Event stamp = warp.open_batch(warp.barrier_inits);
    ++warp.barrier_inits.closed;
    warp.knowledge.seen.add(stamp);
    for (int lane : Each{warp.active}) {
      const uint32_t address = shared_address(warp, space, where.of(warp, lane));
      const int count = warp[arrivals][lane];
      require(address % kBytes == 0, "the address is misaligned");
      require(count > 0 && count <= kMostPending, "an mbarrier cannot count this many arrivals");
      shared_bytes(warp, address, kBytes, {stamp, warp.line, Use::kWrite, Proxy::kGeneric});
      warp.block.mbarriers[Block::offset_of(address)] = {warp.cluster.new_agent(), count, count};
    }
  };
}

Action invalidate(Decoder& d) {
  const Space space = d.space();
  d.need({"b64"});
  return [=, where = d.address()](Warp& warp) {
    for (int lane : Each{warp.active}) {
      bytes_at(warp, space, where.of(warp, lane), kBytes, Use::kWrite);
      warp.block.mbarriers.erase(Block::offset_of(where.of(warp, lane)));
    }
  };
}

Action arrive(Decoder& d) {
  const bool expects_bytes = d.take("expect_tx"), cluster_scope = d.option({"cta", "cluster"}) == 1;
  d.allow({"release"});
  const Space space = d.space();
  d.need({"b64"});
  d.to();  // a token, which only the waits without .parity take
  const Address where = d.address();
  const Slot amount = expects_bytes || d.more() ? d.from() : kSink;
  return [=](Warp& warp) {
    for (int lane : Each{warp.active}) {
      const uint32_t address = shared_address(warp, space, where.of(warp, lane));
      require(
          cluster_scope || address == warp.block.address_of(address) || waived(kRemoteArrivalScope),
          "an arrival in another block needs the scope .cluster");
      Mbarrier& barrier = signal(warp, address, warp.now());
      const uint32_t value = amount == kSink ? 1 : warp[amount][lane];
      barrier.bytes += expects_bytes ? value : 0;
      barrier.pending -= expects_bytes ? 1 : value;
      barrier.gathering.add(warp.knowledge);
      settle(barrier);
    }
    warp.tick();
    warp.yield();
  };
}

// A warp learns nothing from a wait that the phases it has already seen would satisfy. Any other
// wait fails at random the first time, as if the phase had ended a little later. A second failure
// in a row stalls, so that a deadlock shows.
Action wait(Decoder& d) {
  d.allow({"acquire"});
  d.option({"cta", "cluster"});
  const Space space = d.space();
  d.need({"b64"});
  const Slot to = d.to();
  const Address where = d.address();
  const Slot parity_slot = d.from();
  if (d.more()) d.from();  // how long to wait
  return [=](Warp& warp) {
    const uint32_t address = shared_address(warp, space, warp.uniform(where.base) + where.offset);
    const uint32_t parity = warp.uniform(parity_slot) & 1;
    const Mbarrier& barrier = use(warp, address, warp.now());
    const bool news = warp.knowledge.seen[barrier.agent] % 2 == parity;
    const bool again = warp.failed_wait == std::pair(warp.line, address);
    const bool passed = barrier.phase % 2 != parity && (!news || again || random_below(2));
    if (!passed && again) return warp.stall();
    if (passed && news) warp.acquire(barrier.released);
    warp.failed_wait = {passed ? 0 : warp.line, address};
    warp.set(to, Lanes::all(passed));
  };
}

const Instructions instructions = {
    {"mbarrier.init", initialise},       {"mbarrier.inval", invalidate},
    {"mbarrier.arrive", arrive},         {"mbarrier.try_wait.parity", wait},
    {"mbarrier.test_wait.parity", wait},
};

}  // namespace

Event end_of_phase(Warp& warp, uint32_t address) {
  const Mbarrier& barrier = find(warp, address);
  return {barrier.agent, barrier.phase + 1};
}

void complete_bytes(Warp& warp, uint32_t address, uint32_t bytes) {
  Mbarrier& barrier = signal(warp, address, end_of_phase(warp, address));
  for (const Block& block : warp.cluster.blocks) {
    for (const auto& [offset, other] : block.mbarriers) {
      barrier.gathering.seen.add({other.agent, warp.knowledge.seen[other.agent]});
    }
  }
  barrier.bytes -= bytes;
  settle(barrier);
}

void arrive_after(Warp& warp, uint32_t address, Event done) {
  Mbarrier& barrier = signal(warp, address, done);
  warp.release(barrier.gathering);
  barrier.gathering.seen.add(done);
  --barrier.pending;
  settle(barrier);
}

}  // namespace sim
