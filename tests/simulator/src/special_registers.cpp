// The registers that tell a thread where it is.
#include <string>

#include "machine.h"

namespace sim {
namespace {

uint32_t component(dim3 value, char axis) {
  return axis == 'x' ? value.x : axis == 'y' ? value.y : value.z;
}

// Those that are the same for the whole warp.
uint32_t uniform_value(const Warp& warp, std::string_view name) {
  const Grid& grid = warp.cluster.grid;
  if (name == "%warpid") return warp.index;
  if (name == "%cluster_ctarank") return warp.block.rank;
  if (name == "%cluster_nctarank") return warp.cluster.blocks.size();
  if (name == "%dynamic_smem_size") return grid.launch.dynamic_shared;

  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    const std::string_view stem = name.substr(0, name.size() - 2);
    const uint32_t block = component(warp.block.index, name.back());
    const uint32_t blocks = component(grid.launch.grid, name.back());
    const uint32_t in_cluster = component(grid.launch.cluster, name.back());
    if (stem == "%ntid") return component(grid.launch.block, name.back());
    if (stem == "%ctaid") return block;
    if (stem == "%nctaid") return blocks;
    if (stem == "%cluster_ctaid") return block % in_cluster;
    if (stem == "%cluster_nctaid") return in_cluster;
    if (stem == "%clusterid") return block / in_cluster;
    if (stem == "%nclusterid") return blocks / in_cluster;
  }
  fail("the register %s is not modelled", std::string(name).c_str());
}

Lanes values_of(const Warp& warp, std::string_view name) {
  if (name != "%laneid" && !name.starts_with("%tid.")) return Lanes::all(uniform_value(warp, name));
  const dim3 size = warp.cluster.grid.launch.block;
  Lanes values;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const uint32_t thread = warp.index * kWarpSize + lane;
    const dim3 index = {thread % size.x, thread / size.x % size.y, thread / size.x / size.y};
    values[lane] = name == "%laneid" ? lane : component(index, name.back());
  }
  return values;
}

}  // namespace

void fill_special_registers(Warp& warp) {
  const Kernel& kernel = warp.cluster.grid.program.kernel;
  for (const auto& [name, slot] : kernel.special_registers) {
    warp.registers[slot] = values_of(warp, name);
  }
  for (const auto& [slot, offset] : kernel.shared_offsets) {
    warp.registers[slot] = Lanes::all(warp.block.address_of(offset));
  }
}

}  // namespace sim
