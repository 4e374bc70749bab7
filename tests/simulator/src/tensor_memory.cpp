// The tcgen05 instructions that allocate tensor memory, and move it to and from registers.
#include "tensor_memory.h"

#include <cstring>

#include "memory.h"

namespace sim {
namespace {

constexpr uint32_t kColumns = TensorMemory::kColumns, kQuarters = TensorMemory::kLanes / kWarpSize;

std::bitset<kColumns> run_of(uint32_t column, uint32_t columns) {
  require(uint64_t{column} + columns <= kColumns, "the columns are out of bounds in tensor memory");
  return ~std::bitset<kColumns>() >> (kColumns - columns) << column;
}

void check_allocated(const TensorMemory& memory, uint32_t column, uint32_t columns) {
  if ((run_of(column, columns) & ~memory.allocated).any()) {
    fail("%u columns from %u are not all allocated in tensor memory", columns, column);
  }
}

// The first block of a pair to come allocates for both. The manual leaves this open.
Action allocate(Decoder& d) {
  const int group = cta_group(d);
  d.need({"sync", "aligned", "b32"});
  const Space space = d.space();
  const Address to = d.address();
  return [=, count = d.from()](Warp& warp) {
    if (!warp.gather()) return;
    TensorMemory& own = warp.block.tensor_memory;
    const uint32_t columns = warp.uniform(count);
    require(columns >= 32 && std::has_single_bit(columns), "this is no count of columns");
    require(!own.relinquished, "the block has given up its right to allocate");
    if (own.granted.empty()) {
      uint32_t column = 0;
      while ((run_of(column, columns) & own.allocated).any()) column += columns;
      for (int i = 0; i < group; ++i) {
        TensorMemory& memory = group_member(warp, group, i).tensor_memory;
        memory.words.resize(TensorMemory::kLanes * kColumns, ~0u);
        memory.allocated |= run_of(column, columns);
        memory.granted.push_back(column);
      }
    }
    std::memcpy(bytes_at(warp, space, to.of(warp, warp.leader()), 4, Use::kWrite), &own.granted[0],
                4);
    own.granted.pop_front();
  };
}

Action deallocate(Decoder& d) {
  const int group = cta_group(d);
  d.need({"sync", "aligned", "b32"});
  const Slot address = d.from(), count = d.from();
  return [=](Warp& warp) {
    if (!warp.gather()) return;
    const uint32_t column = warp.uniform(address), columns = warp.uniform(count);
    check_allocated(warp.block.tensor_memory, column, columns);
    Clock seen = warp.knowledge.seen;
    for (const Warp& other : warp.cluster.warps) {
      if (other.tensor_loads && waived(kLoadBeforeDealloc)) {
        seen.add({other.tensor_loads, seen[other.agent]});
      }
    }
    for (int i = 0; i < group; ++i) {
      const History& history = group_member(warp, group, i).tensor_memory.history;
      for (uint32_t quarter = 0; quarter < kQuarters; ++quarter) {
        history.retire(quarter * kColumns + column, columns, seen, "this deallocation");
      }
    }
    warp.block.tensor_memory.allocated &= ~run_of(column, columns);
  };
}

Action relinquish(Decoder& d) {
  cta_group(d);
  d.need({"sync", "aligned"});
  return [](Warp& warp) {
    if (warp.gather()) warp.block.tensor_memory.relinquished = true;
  };
}

// Each lane of the warp has one lane of the warp's quarter, and a register for each column.
template <Use kUse, auto kAgent>
Action move_columns(Decoder& d) {
  constexpr bool kLoad = kUse == Use::kRead;
  d.need({"sync", "aligned", "32x32b", "b32"});
  const int columns = d.number("x");
  std::vector<Slot> slots;
  if (kLoad) slots = d.to_list(columns);
  const Address where = d.address();
  if (!kLoad) slots = d.from_list(columns);
  return [=](Warp& warp) {
    if (!warp.gather()) return;
    check_tcgen05_fence(warp);
    const uint32_t address = warp.uniform(where.base) + where.offset,
                   quarter = warp.index % kQuarters;
    require(address >> 16 == quarter * kWarpSize, "the lanes are not those of this warp's quarter");
    const Event done = {warp.cluster.ensure(warp.*kAgent), warp.now().time};
    uint32_t* words = tensor_words(warp.block, quarter, address & 0xFFFF, columns,
                                   {done, warp.line, kUse, Proxy::kAsync}, warp.knowledge);
    for (int column = 0; column < columns; ++column) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        uint32_t& word = words[lane * kColumns + column];
        if (kLoad) {
          warp.at(slots[column], lane) = word;
        } else {
          word = warp[slots[column]][lane];
        }
      }
    }
  };
}

template <auto kAgent>
Action wait(Decoder& d) {
  d.need({"sync", "aligned"});
  return [](Warp& warp) {
    if (!warp.gather()) return;
    warp.knowledge.seen.add({warp.cluster.ensure(warp.*kAgent), warp.now().time});
    warp.tick();
  };
}

Action fence_after(Decoder&) {
  return [](Warp& warp) { warp.needs_tcgen05_fence = false; };
}

// Work is only ever published once it has been waited for, so there is nothing left to order.
Action fence_before(Decoder&) { return do_nothing; }

const Instructions instructions = {
    {"tcgen05.alloc", allocate},
    {"tcgen05.dealloc", deallocate},
    {"tcgen05.relinquish_alloc_permit", relinquish},
    {"tcgen05.ld", move_columns<Use::kRead, &Warp::tensor_loads>},
    {"tcgen05.st", move_columns<Use::kWrite, &Warp::tensor_stores>},
    {"tcgen05.wait::ld", wait<&Warp::tensor_loads>},
    {"tcgen05.wait::st", wait<&Warp::tensor_stores>},
    {"tcgen05.fence::after_thread_sync", fence_after},
    {"tcgen05.fence::before_thread_sync", fence_before},
};

}  // namespace

uint32_t* tensor_words(Block& block, uint32_t quarter, uint32_t column, uint32_t columns,
                       const Access& access, const Knowledge& knowledge) {
  TensorMemory& memory = block.tensor_memory;
  check_allocated(memory, column, columns);
  memory.history.touch(quarter * kColumns + column, columns, access, knowledge);
  return &memory.words[quarter * kWarpSize * kColumns + column];
}

}  // namespace sim
