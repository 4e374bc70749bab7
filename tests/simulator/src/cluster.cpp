// Runs the warps of one cluster in a seeded order, and checks what they leave behind.
#include <algorithm>
#include <string>

#include "machine.h"

namespace sim {
namespace {

constexpr uint64_t kMostSteps = uint64_t{1} << 27;

// Registers start with whatever the last cluster left in them, as on a GPU.
Lanes* register_file(size_t registers) {
  static std::vector<Lanes> file;
  if (file.size() < registers) file.resize(registers);
  return file.data();
}

std::string place_of(const Warp& warp) {
  const uint3 block = warp.block.index;
  return "line " + std::to_string(warp.line) + " in warp " + std::to_string(warp.index) +
         " of block (" + std::to_string(block.x) + ", " + std::to_string(block.y) + ", " +
         std::to_string(block.z) + ")";
}

bool advance(Warp& warp) {
  try {
    return warp.run();
  } catch (const Fault& fault) {
    fail("%s: %s", place_of(warp).c_str(), fault.what());
  }
}

[[noreturn]] void fail_as_stuck(const Cluster& cluster, std::string message) {
  for (const Warp& warp : cluster.warps) {
    if (warp.live) message += "\n  " + place_of(warp);
  }
  throw Fault(message);
}

// Another block may get this one's memory as soon as it has exited.
void check_exit(const Block& block) {
  Clock seen = block.seen_at_exit;
  for (const Warp& warp : block.cluster.warps) {
    if (&warp.block != &block || !waived(kStoreAtExit)) continue;
    for (const Queue& stores : warp.bulk_copies) seen.add({stores.agent, stores.closed});
  }
  block.history.retire(0, block.shared.size(), seen, "the block's exit");
  require(block.tensor_memory.allocated.none(), "a block exited with tensor memory allocated");
}

}  // namespace

Block::Block(Cluster& cluster, uint32_t rank, uint3 index)
    : cluster(cluster),
      rank(rank),
      index(index),
      shared(cluster.grid.program.kernel.dynamic_shared_offset + cluster.grid.launch.dynamic_shared,
             0xFF),  // a NaN in every format
      history("shared memory", shared.size()) {
  const dim3 size = cluster.grid.launch.block;
  live_threads = size.x * size.y * size.z;
}

Cluster::Cluster(Grid& grid) : grid(grid) {
  const dim3 size = grid.launch.cluster;
  const uint3 first = grid.take_cluster();
  for (uint32_t rank = 0; rank < size.x * size.y * size.z; ++rank) {
    const uint3 index = {first.x + rank % size.x, first.y + rank / size.x % size.y,
                         first.z + rank / size.x / size.y};
    blocks.emplace_back(*this, rank, index);
  }
  const int block_warps = (blocks[0].live_threads + kWarpSize - 1) / kWarpSize;
  const size_t registers = grid.program.kernel.registers;
  Lanes* file = register_file(blocks.size() * block_warps * registers);
  for (Block& block : blocks) {
    for (int i = 0; i < block_warps; ++i, file += registers) warps.emplace_back(block, i, file);
  }
}

void Cluster::run() {
  // A few warps are much slower than the rest, so that pipelines run both full and empty.
  std::vector<uint32_t> slowness(warps.size());
  for (uint32_t& value : slowness) value = random_below(4) ? 1 : 16;

  for (bool stuck = false; live_threads() > 0;) {
    bool moved = false;
    const size_t first = random_below(warps.size());
    for (size_t turn = 0; turn < warps.size() && !(stuck && moved); ++turn) {
      const size_t i = (first + turn) % warps.size();
      if (stuck || random_below(slowness[i]) == 0) moved |= advance(warps[i]);
    }
    if (stuck && !moved) fail_as_stuck(*this, "deadlock:");
    if (steps > kMostSteps) fail_as_stuck(*this, "the kernel does not end:");
    stuck = !moved;
  }
  for (const Block& block : blocks) check_exit(block);
}

Block& Cluster::block(uint32_t rank) {
  if (rank >= blocks.size()) fail("the cluster has no block of rank %u", rank);
  return blocks[rank];
}

uint32_t Cluster::live_threads() const {
  uint32_t count = 0;
  for (const Block& block : blocks) count += block.live_threads;
  return count;
}

}  // namespace sim
