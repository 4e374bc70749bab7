// The state of one running cluster. Clusters run one after another.
#pragma once

#include <vector_types.h>

#include <bitset>
#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "fault.h"
#include "lanes.h"
#include "parser.h"
#include "races.h"
#include "settings.h"

namespace sim {

struct Warp;
struct Block;
struct Cluster;

// What an instruction does, for the active lanes of a warp.
using Action = std::function<void(Warp&)>;

struct Instruction {
  Action action;
  Slot guard = kSink;  // none
  Mask inverted = 0;   // all ones for `@!p`
  int line = 0;
  bool is_branch = false;
  bool ran = false;  // with its guard true, unless it is a branch, which also acts by not jumping
};

struct Program {
  explicit Program(Kernel parsed);

  Kernel kernel;
  std::vector<Instruction> code;
  std::vector<Lanes> constants;
};

struct Launch {
  dim3 grid, block, cluster;
  uint32_t dynamic_shared = 0;
  bool dependent = false;  // it may start before the previous kernel has ended
};

// Checks the launch against the GPU's limits, and runs it to its end.
void run(Program& program, const Launch& launch, void* const* arguments);

struct Grid {
  Program& program;
  Launch launch;
  uint8_t* parameters;
  uint64_t clusters, started = 0;
  bool backwards = false;

  // Takes a cluster that has not started, and gives the index of its first block.
  uint3 take_cluster();
};

// A number below `limit`, from the seed in the settings.
uint32_t random_below(uint32_t limit);

// The previous kernel's end, as an event. No other agent is 0, so that also means "none yet".
constexpr Event kPreviousKernel = {0, 1};

// Asynchronous work that completes in order. Its time counts the batches that have been closed.
struct Queue {
  Agent agent = 0;
  uint32_t closed = 0;
};

struct Warp {
  Warp(Block& block, int index, Lanes* registers);

  // Runs until it yields, or no lane can go on. False if no lane moved.
  bool run();

  const Lanes& operator[](Slot slot) const { return slot < 0 ? constants[~slot] : registers[slot]; }
  uint64_t& at(Slot slot, int lane) { return registers[slot][lane]; }
  int leader() const { return *Each{active}; }
  uint32_t uniform(Slot slot) const;  // a value that all active lanes must agree on
  Mask true_lanes(Slot predicate) const;
  void set(Slot slot, const Lanes& values);

  // `function` is also called for the lanes that are not active.
  template <class Function, class... Slots>
  void compute(Slot to, const Function& function, Slots... from) {
    Lanes values;
    [&](const auto&... inputs) {
      for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = function(inputs[lane]...);
    }((*this)[from]...);
    set(to, values);
  }

  // What the active lanes do after this instruction, if not the next.
  void jump(int to) { flow = Flow::kJump, target = to; }
  void stall() { flow = Flow::kStall; }  // try this one again later
  void yield() { flow = Flow::kYield; }  // let other warps run first
  void exit();

  // True if all of `members` are here. If not, the lanes stall until they are.
  bool gather(Mask members = kAllLanes);

  Event now() const { return {agent, knowledge.seen[agent]}; }
  Event open_batch(Queue& queue);
  void tick() { knowledge.seen.add({agent, now().time + 1}); }
  void release(Knowledge& to);
  void acquire(const Knowledge& from);

  Block& block;
  Cluster& cluster;
  const int index;
  Lanes* const registers;
  const Lanes* const constants;

  // Lanes have a program counter each. Those with the lowest go first, so that they meet again.
  int counters[kWarpSize] = {};
  Mask live, asleep = 0, active = 0;
  enum class Flow { kNext, kJump, kStall, kYield } flow = Flow::kNext;
  int target = 0, line = 0;

  const Agent agent;
  Knowledge knowledge;
  Queue copies[kWarpSize], bulk_copies[kWarpSize];
  Queue tensor_work, barrier_inits;
  Agent tensor_loads = 0, tensor_stores = 0;  // these two keep the warp's own time
  bool needs_tcgen05_fence = false;
  uint32_t fenced_inits = 0;
  uint32_t cluster_phase = 0;            // the one that it last arrived in
  std::pair<int, uint32_t> failed_wait;  // the line and the mbarrier, until a wait succeeds
};

// One of a block's 16 numbered barriers, or the cluster's.
struct Barrier {
  uint32_t arrived = 0, expected = 0;  // threads; expecting 0 means all that have not exited
  uint32_t phase = 0;
  Knowledge gathering, released;
  std::vector<std::pair<Warp*, Mask>> sleepers;

  void settle(uint32_t live_threads);
};

struct Mbarrier {
  Agent agent;
  int expected, pending;
  int64_t bytes = 0;
  uint32_t phase = 0;
  Knowledge gathering, released;
};

struct TensorMemory {
  static constexpr uint32_t kLanes = 128, kColumns = 512;

  std::vector<uint32_t> words;
  std::bitset<kColumns> allocated;
  std::deque<uint32_t> granted;  // by the other block of the pair
  bool relinquished = false;
  History history{"tensor memory", kLanes / kWarpSize * kColumns};  // by quarter and column
};

struct Block {
  Block(Cluster& cluster, uint32_t rank, uint3 index);

  // Shared addresses carry their block's rank, as on the hardware. CUTLASS relies on it.
  static constexpr int kRankShift = 24;
  static uint32_t offset_of(uint32_t address) { return address & low_bits(kRankShift); }
  uint32_t address_of(uint32_t address) const { return rank << kRankShift | offset_of(address); }

  Cluster& cluster;
  const uint32_t rank;
  const uint3 index;
  uint32_t live_threads;
  std::vector<uint8_t> shared;
  History history;
  Barrier barriers[16];
  std::map<uint32_t, Mbarrier> mbarriers;  // by offset
  TensorMemory tensor_memory;
  Clock seen_at_exit;
  bool saw_cancel_fail = false;
};

// A tensor map in global memory that this cluster has written.
struct RewrittenMap {
  Queue versions;
  History history{"a tensor map", 1};
};

struct Cluster {
  explicit Cluster(Grid& grid);
  void run();

  Block& block(uint32_t rank);
  Block& owner(uint32_t shared_address) { return block(shared_address >> Block::kRankShift); }
  uint32_t live_threads() const;
  Agent new_agent() { return ++agents; }
  Agent ensure(Agent& agent) { return agent ? agent : agent = new_agent(); }

  Grid& grid;
  std::deque<Block> blocks;
  std::deque<Warp> warps;
  Barrier barrier;
  std::map<uint64_t, RewrittenMap> rewritten_maps;
  Agent agents = 0;
  uint64_t steps = 0;
};

// Gives the warp's special registers, and those that name shared variables, their values.
void fill_special_registers(Warp& warp);

}  // namespace sim
