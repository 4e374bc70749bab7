// One launch: its limits, its parameters and the order of its clusters.
#include <cstring>

#include "machine.h"

namespace sim {
namespace {

constexpr uint32_t kMostParameterBytes = 32764;

uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

// The size that a directive of the kernel gives, or `otherwise`.
dim3 tuned(const Kernel& kernel, const char* directive, dim3 otherwise) {
  if (!kernel.tuning.contains(directive)) return otherwise;
  const auto [x, y, z] = kernel.tuning.at(directive);
  return {x, y, z};
}

void check_limits(const Kernel& kernel, const Launch& launch) {
  const auto [grid, block, cluster, dynamic_shared, dependent] = launch;
  require(volume(grid) > 0 && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535,
          "the grid is empty or too large");
  require(volume(block) > 0 && volume(block) <= volume(tuned(kernel, ".maxntid", 1024)) &&
              volume(block) == volume(tuned(kernel, ".reqntid", block)),
          "the kernel does not take a block of this size");
  require(volume(cluster) > 0 && volume(cluster) <= 8, "a cluster has from 1 to 8 blocks");
  require(grid.x % cluster.x == 0 && grid.y % cluster.y == 0 && grid.z % cluster.z == 0,
          "the grid is not made of whole clusters");
  require(kernel.dynamic_shared_offset - kReservedShared + uint64_t{dynamic_shared} <=
              static_cast<uint64_t>(settings.shared_memory),
          "the block needs more shared memory than this GPU has");
  require(kernel.parameter_bytes <= kMostParameterBytes, "the parameters are too large");
}

}  // namespace

uint32_t random_below(uint32_t limit) {
  settings.seed = settings.seed * 6364136223846793005u + 1442695040888963407u;  // Knuth's MMIX
  return (settings.seed >> 32) * limit >> 32;
}

uint3 Grid::take_cluster() {
  const uint64_t index = backwards ? clusters - ++started : started++;
  const dim3 size = launch.cluster;
  const uint32_t across = launch.grid.x / size.x, down = launch.grid.y / size.y;
  return {static_cast<uint32_t>(index % across * size.x),
          static_cast<uint32_t>(index / across % down * size.y),
          static_cast<uint32_t>(index / across / down * size.z)};
}

void run(Program& program, const Launch& request, void* const* arguments) {
  const Kernel& kernel = program.kernel;
  Launch launch = request;
  launch.cluster = tuned(kernel, ".reqnctapercluster", launch.cluster);
  check_limits(kernel, launch);

  alignas(256) static uint8_t parameters[kMostParameterBytes];
  for (const auto [offset, bytes] : kernel.parameters) {
    std::memcpy(parameters + offset, *arguments++, bytes);
  }
  Grid grid = {program, launch, parameters, volume(launch.grid) / volume(launch.cluster)};
  grid.backwards = random_below(2);
  while (grid.started < grid.clusters) Cluster(grid).run();
}

}  // namespace sim
