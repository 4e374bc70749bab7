#include "memory.h"

#include <algorithm>
#include <cinttypes>

namespace sim {
namespace {

std::map<uint64_t, uint64_t> ranges;  // from start to end; none overlap
std::pair<uint64_t, uint64_t> last_used;

bool holds(std::pair<uint64_t, uint64_t> range, uint64_t address, uint64_t bytes) {
  return address >= range.first && address <= range.second && bytes <= range.second - address;
}

}  // namespace

void declare_global(uint64_t address, uint64_t bytes) {
  uint64_t end = address + bytes;
  for (auto next = ranges.upper_bound(end);
       next != ranges.begin() && (--next)->second >= address;) {
    address = std::min(address, next->first), end = std::max(end, next->second);
    next = ranges.erase(next);
  }
  ranges[address] = end;
}

void forget_globals() {
  ranges.clear();
  last_used = {};
}

uint8_t* global_bytes(uint64_t address, uint64_t bytes) {
  if (!holds(last_used, address, bytes)) {
    auto range = ranges.upper_bound(address);
    if (range == ranges.begin() || !holds(*--range, address, bytes)) {
      fail("%" PRIu64 " bytes at %#" PRIx64 " are out of bounds in global memory", bytes, address);
    }
    last_used = *range;
  }
  return reinterpret_cast<uint8_t*>(address);
}

uint8_t* global_bytes(const Warp& warp, uint64_t address, uint64_t bytes) {
  const Grid& grid = warp.cluster.grid;
  const uint64_t parameters = reinterpret_cast<uint64_t>(grid.parameters);
  if (holds({parameters, parameters + grid.program.kernel.parameter_bytes}, address, bytes)) {
    return reinterpret_cast<uint8_t*>(address);
  }
  require(warp.knowledge.seen.has(kPreviousKernel),
          "race in global memory: a dependent launch must first run griddepcontrol.wait");
  return global_bytes(address, bytes);
}

uint8_t* shared_bytes(Warp& warp, uint32_t address, uint32_t bytes, const Access& access) {
  Block& block = warp.cluster.owner(address);
  const uint32_t offset = Block::offset_of(address);
  if (offset < kReservedShared || offset + bytes > block.shared.size()) {
    fail("%u bytes at %#x are out of bounds in shared memory", bytes, offset);
  }
  block.history.touch(offset, bytes, access, warp.knowledge);
  return &block.shared[offset];
}

uint32_t shared_address(const Warp& warp, Space space, uint64_t address) {
  require(space != Space::kGeneric || address >= kSharedWindow, "the address is not a shared one");
  require(space != Space::kShared || warp.block.address_of(address) == uint32_t(address),
          "a .shared::cta address lies outside the block");
  return address;
}

uint8_t* bytes_at(Warp& warp, Space space, uint64_t address, uint32_t bytes, Use use) {
  require((address & (bytes - 1)) == 0, "the address is misaligned");
  if (space == Space::kParameter) {
    const Grid& grid = warp.cluster.grid;
    require(holds({0, grid.program.kernel.parameter_bytes}, address, bytes),
            "the address is out of bounds in the parameters");
    return grid.parameters + address;
  }
  if (space == Space::kGlobal || (space == Space::kGeneric && address < kSharedWindow)) {
    return global_bytes(warp, address, bytes);
  }
  const Access access = {warp.now(), warp.line, use, Proxy::kGeneric};
  return shared_bytes(warp, shared_address(warp, space, address), bytes, access);
}

}  // namespace sim
