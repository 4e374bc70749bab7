// cp.async, and the groups through which a thread waits for those and for its TMA stores.
#include <cstring>

#include "memory.h"

namespace sim {
namespace {

Action copy(Decoder& d) {
  d.choice({"ca", "cg"});
  d.choice({"shared", "shared::cta"});
  d.need({"global"});
  d.option({"L2::64B", "L2::128B", "L2::256B"});
  const Address to = d.address(), from = d.address();
  const uint32_t bytes = d.constant();
  // Either how many of the bytes to read, or whether to read none. The rest become zeros.
  const Operand limit = d.more() ? d.operand() : Operand{};
  return [=](Warp& warp) {
    for (int lane : Each{warp.active}) {
      uint32_t read = limit.slots.empty() ? bytes : warp[limit.slots[0]][lane];
      if (limit.predicate) read = (read & 1) != limit.negated ? 0 : bytes;
      const uint32_t target = shared_address(warp, Space::kShared, to.of(warp, lane));
      const uint64_t source = from.of(warp, lane);
      require(read <= bytes, "it reads more than it writes");
      require(target % bytes == 0 && (read == 0 || source % bytes == 0),
              "the address is misaligned");
      const Event done = warp.open_batch(warp.copies[lane]);
      uint8_t* out =
          shared_bytes(warp, target, bytes, {done, warp.line, Use::kWrite, Proxy::kGeneric});
      std::memset(out, 0, bytes);
      if (read) std::memcpy(out, global_bytes(warp, source, read), read);
    }
  };
}

template <auto kQueues>
void commit(Warp& warp) {
  for (int lane : Each{warp.active}) ++(warp.*kQueues)[lane].closed;
}

template <auto kQueues>
void wait(Warp& warp, uint32_t pending) {
  for (int lane : Each{warp.active}) {
    const Queue& queue = (warp.*kQueues)[lane];
    if (queue.agent && queue.closed > pending) {
      warp.knowledge.seen.add({queue.agent, queue.closed - pending});
    }
  }
}

template <auto kQueues>
Action commit_group(Decoder&) {
  return commit<kQueues>;
}

template <auto kQueues>
Action wait_group(Decoder& d) {
  return [pending = d.constant()](Warp& warp) { wait<kQueues>(warp, pending); };
}

Action wait_all(Decoder&) {
  return [](Warp& warp) {
    commit<&Warp::copies>(warp);
    wait<&Warp::copies>(warp, 0);
  };
}

const Instructions instructions = {
    {"cp.async", copy},
    {"cp.async.commit_group", commit_group<&Warp::copies>},
    {"cp.async.wait_group", wait_group<&Warp::copies>},
    {"cp.async.wait_all", wait_all},
    {"cp.async.bulk.commit_group", commit_group<&Warp::bulk_copies>},
    {"cp.async.bulk.wait_group", wait_group<&Warp::bulk_copies>},
    {"cp.async.bulk.wait_group.read", wait_group<&Warp::bulk_copies>},
};

}  // namespace
}  // namespace sim
