// TMA: bulk copies of boxes of a tensor, or of plain runs of bytes, to and from shared memory.
#include <algorithm>
#include <cstring>

#include "mbarrier.h"
#include "memory.h"
#include "tensor_map.h"

namespace sim {
namespace {

constexpr uint32_t kChunk = 16;

// The global side of one lane's copy. A run of bytes is a box of a single row.
struct Box {
  uint64_t row_address(uint32_t row) const;  // 0 outside the tensor
  uint32_t bytes() const { return rows * row_bytes; }

  TensorMap map;
  int64_t corner[TensorMap::kMostRank];
  uint32_t rows, row_bytes;
};

uint64_t Box::row_address(uint32_t row) const {
  uint64_t address = map.address;
  for (int i = 1; i < map.rank; row /= map.box[i++]) {
    const uint64_t index = corner[i] + row % map.box[i];
    if (index >= map.extents[i]) return 0;
    address += index * map.strides[i - 1];
  }
  return address;
}

// What lies outside the tensor is loaded as zeros. A store skips only whole chunks, as on Hopper,
// so it overwrites up to 15 bytes after a row that ends within one.
void transfer(Warp& warp, const Box& box, uint32_t shared, const Access& access) {
  const int64_t first = box.corner[0] * box.map.element_bits / 8;
  const int64_t end = box.map.extents[0] * box.map.element_bits / 8;
  const uint32_t pitch = std::max<uint32_t>(box.row_bytes, box.map.swizzle_bytes);
  require(first % kChunk == 0, "the box does not start at a multiple of 16 bytes");
  for (uint32_t row = 0; row < box.rows; ++row) {
    const uint64_t global = box.row_address(row);
    for (uint32_t byte = 0; byte < box.row_bytes; byte += kChunk) {
      const uint32_t place = swizzled(shared + row * pitch + byte, box.map.swizzle_bytes);
      uint8_t* chunk = shared_bytes(warp, place, kChunk, access);
      if (access.use == Use::kWrite) std::memset(chunk, 0, kChunk);
      const int64_t column = first + byte;
      if (global == 0 || column < 0 || column >= end) continue;
      if (access.use == Use::kWrite) {
        const size_t inside = std::min<int64_t>(end - column, kChunk);
        std::memcpy(chunk, global_bytes(warp, global + column, inside), inside);
      } else {
        std::memcpy(global_bytes(warp, global + column, kChunk), chunk, kChunk);
      }
    }
  }
}

// The operands that both directions have, which come in the order destination, source, size.
struct Ends {
  Ends(Decoder& d, int rank, bool loads) : rank(rank) {
    if (loads) shared = d.address();
    global = d.operand();
    if (!loads) shared = d.address();
    size = rank ? kSink : d.from();
    require(global.slots.size() == rank + 1u, "the number of coordinates is not the rank");
  }

  Box box(Warp& warp, int lane) const {
    const uint64_t address = warp[global.slots[0]][lane] + global.offset;
    require(shared.of(warp, lane) % (rank ? 128 : kChunk) == 0, "the shared address is misaligned");
    if (rank == 0) {
      const uint32_t bytes = warp[size][lane];
      require(address % kChunk == 0 && bytes % kChunk == 0, "the run of bytes is misaligned");
      return {{address, 0, {bytes}, {}, {}, 1, 8, kChunk}, {}, 1, bytes};
    }
    const TensorMap map = read_tensor_map(warp, lane, address);
    require(map.rank == rank, "the tensor map has another rank");
    Box box = {map, {}, map.box_rows(), map.row_bytes()};
    for (int i = 0; i < rank; ++i) {
      box.corner[i] = static_cast<int32_t>(warp[global.slots[i + 1]][lane]);
    }
    return box;
  }

  bool same(const Warp& warp, int lane, int other) const {
    const auto agree = [&](Slot slot) {
      return uint32_t(warp[slot][lane] ^ warp[slot][other]) == 0;
    };
    return agree(shared.base) && std::ranges::all_of(global.slots, agree) && (rank || agree(size));
  }

  int rank;
  Address shared;
  Operand global;
  Slot size;
};

Action load(Decoder& d, int rank, Space space) {
  d.need({"mbarrier::complete_tx::bytes"});
  const bool pairs = d.option({"cta_group::1", "cta_group::2"}) == 1;
  const Ends ends(d, rank, true);
  const Address barrier = d.address();
  const Slot receivers = d.take("multicast::cluster") ? d.from() : kSink;
  return [=](Warp& warp) {
    for (int lane : Each{warp.active}) {
      const Box box = ends.box(warp, lane);
      const uint32_t to = shared_address(warp, space, ends.shared.of(warp, lane));
      const uint32_t named = barrier.of(warp, lane), named_rank = named >> Block::kRankShift;
      const uint32_t own_rank = warp.cluster.owner(to).rank;
      require(receivers != kSink || (own_rank ^ named_rank) <= pairs,
              "the mbarrier is not in the block that gets the data, or in its pair");
      for (int rank : Each{receivers == kSink ? 1u << own_rank : uint16_t(warp[receivers][lane])}) {
        // In a pair, the named barrier says which of the two blocks is told.
        const int told = pairs ? (rank & ~1) | (named_rank & 1) : rank;
        const uint32_t signal = warp.cluster.block(told).address_of(named);
        const Access access = {end_of_phase(warp, signal), warp.line, Use::kWrite, Proxy::kAsync};
        transfer(warp, box, warp.cluster.block(rank).address_of(to), access);
        complete_bytes(warp, signal, box.bytes());
      }
    }
  };
}

Action store(Decoder& d, int rank) {
  return [ends = Ends(d, rank, false)](Warp& warp) {
    for (int lane : Each{warp.active}) {
      if (lane != warp.leader() && ends.same(warp, lane, warp.leader())) {
        require(waived(kStoreFromEveryLane), "race in global memory: two lanes store the same box");
        continue;
      }
      const uint32_t from = shared_address(warp, Space::kShared, ends.shared.of(warp, lane));
      const Event done = warp.open_batch(warp.bulk_copies[lane]);
      transfer(warp, ends.box(warp, lane), from, {done, warp.line, Use::kRead, Proxy::kAsync});
    }
  };
}

Action bulk_copy(Decoder& d) {
  const int rank = d.take("tensor") ? d.choice({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  d.allow({"tile"});
  d.need({"global"});
  const Space space =
      d.choice({"shared::cta", "shared::cluster"}) ? Space::kSharedCluster : Space::kShared;
  const Action action = d.take("bulk_group") ? store(d, rank) : load(d, rank, space);
  if (d.take("L2::cache_hint")) d.from();
  return action;
}

Action prefetch(Decoder& d) {
  d.address();
  d.from();
  return do_nothing;
}

const Instructions instructions = {
    {"cp.async.bulk", bulk_copy},
    {"cp.async.bulk.prefetch.L2.global", prefetch},
};

}  // namespace
}  // namespace sim
