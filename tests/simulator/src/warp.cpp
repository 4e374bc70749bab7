// Runs the lanes of one warp, together wherever they are at the same instruction.
#include <algorithm>

#include "machine.h"

namespace sim {

Warp::Warp(Block& block, int index, Lanes* registers)
    : block(block),
      cluster(block.cluster),
      index(index),
      registers(registers),
      constants(cluster.grid.program.constants.data()),
      live(low_bits(std::min<int>(block.live_threads - index * kWarpSize, kWarpSize))),
      agent(cluster.new_agent()) {
  tick();
  if (!cluster.grid.launch.dependent) knowledge.seen.add(kPreviousKernel);
  fill_special_registers(*this);
}

bool Warp::run() {
  constexpr int kMostSteps = 256;  // so that a warp that spins lets the others run
  std::vector<Instruction>& code = cluster.grid.program.code;
  const int end = code.size();
  bool moved = false;
  Mask stalled = 0;
  for (int step = 0; step < kMostSteps && (live & ~asleep & ~stalled); ++step, ++cluster.steps) {
    int start = end, meeting = end;
    for (int lane : Each{live & ~asleep & ~stalled}) start = std::min(start, counters[lane]);
    require(start < end, "a thread ran past the end of the kernel");
    Mask here = 0;
    for (int lane : Each{live & ~asleep}) {
      here |= Mask{counters[lane] == start} << lane;
      if (counters[lane] > start) meeting = std::min(meeting, counters[lane]);
    }

    int next = start;
    for (flow = Flow::kNext; flow == Flow::kNext && next < meeting; ++next) {
      Instruction& instruction = code[next];
      active = here;
      if (instruction.guard != kSink) {
        active &= true_lanes(instruction.guard) ^ instruction.inverted;
      }
      instruction.ran |= active || instruction.is_branch;
      if (!active) continue;
      line = instruction.line;
      instruction.action(*this);
    }

    if (flow == Flow::kStall) target = next - 1, stalled |= active;
    const Mask leaving = flow == Flow::kJump || flow == Flow::kStall ? active : 0;
    for (int lane : Each{here}) counters[lane] = leaving >> lane & 1 ? target : next;
    moved |= flow != Flow::kStall || target != start || active != here;
    if (flow == Flow::kYield) break;
  }
  return moved;
}

uint32_t Warp::uniform(Slot slot) const {
  const uint32_t value = (*this)[slot][leader()];
  for (int lane : Each{active}) {
    require(static_cast<uint32_t>((*this)[slot][lane]) == value,
            "the lanes disagree on an operand");
  }
  return value;
}

Mask Warp::true_lanes(Slot predicate) const {
  const Lanes& values = (*this)[predicate];
  uint64_t mask = 0;
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) mask |= (values.at[lane] & 1) << lane;
  return mask;
}

void Warp::set(Slot slot, const Lanes& values) {
  if (active == kAllLanes) {
    registers[slot] = values;
  } else {
    for (int lane : Each{active}) registers[slot][lane] = values[lane];
  }
}

void Warp::exit() {
  live &= ~active;
  block.live_threads -= std::popcount(active);
  block.seen_at_exit.add(knowledge.seen);
  for (Barrier& barrier : block.barriers) barrier.settle(block.live_threads);
  cluster.barrier.settle(cluster.live_threads());
  yield();
}

bool Warp::gather(Mask members) {
  require((active & ~members) == 0, "a lane is missing from its own member mask");
  if (members & live & ~active) stall();
  return flow != Flow::kStall;
}

Event Warp::open_batch(Queue& queue) { return {cluster.ensure(queue.agent), queue.closed + 1}; }

void Warp::release(Knowledge& to) {
  to.add(knowledge);
  tick();
}

void Warp::acquire(const Knowledge& from) {
  knowledge.add(from);
  needs_tcgen05_fence = true;
}

}  // namespace sim
