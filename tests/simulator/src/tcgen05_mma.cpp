// The work that one thread queues for the tensor cores of 10.x: copies of scales into tensor
// memory, NVFP4 products, and the commits that report their end.
#include <cinttypes>
#include <cstring>

#include "mbarrier.h"
#include "memory.h"
#include "rounding.h"
#include "tensor_memory.h"

namespace sim {
namespace {

constexpr uint32_t kColumns = TensorMemory::kColumns, kBlockRows = TensorMemory::kLanes;
constexpr uint32_t kQuarters = kBlockRows / kWarpSize, kChunk = 16, kMostN = 256;

uint32_t field(uint64_t word, int first, int bits) { return word >> first & low_bits(bits); }

// A K-major matrix in shared memory, from its descriptor.
class Matrix {
 public:
  explicit Matrix(uint64_t descriptor)
      : start_(field(descriptor, 0, 14) * kChunk),
        leading_(field(descriptor, 16, 14) * kChunk),
        stride_(field(descriptor, 32, 14) * kChunk) {
    const uint32_t swizzle = field(descriptor, 61, 3);
    width_ = swizzle ? 256 >> swizzle / 2 : kChunk;
    // The version is 1. A base offset, an absolute leading address and 32-byte atoms are not known.
    if (field(descriptor, 46, 3) != 1 || field(descriptor, 52, 9) || swizzle % 2 ||
        (swizzle && field(descriptor, 49, 3))) {
      fail("the matrix descriptor %#" PRIx64 " is not modelled", descriptor);
    }
  }

  const uint8_t* chunk(Warp& warp, const Block& block, uint32_t row, uint32_t index,
                       Event done) const {
    const uint32_t across = index * (width_ == kChunk ? leading_ : kChunk);
    const uint32_t offset =
        swizzled(start_ + row / 8 * stride_ + row % 8 * width_ + across, width_);
    return shared_bytes(warp, block.address_of(offset), kChunk,
                        {done, warp.line, Use::kRead, Proxy::kAsync});
  }

  void read(Warp& warp, const Block& block, uint32_t rows, Event done, Nvfp4Row* to) const {
    for (uint32_t row = 0; row < rows; ++row) {
      for (uint32_t i = 0; i < sizeof to->codes / kChunk; ++i) {
        std::memcpy(to[row].codes + i * kChunk, chunk(warp, block, row, i, done), kChunk);
      }
    }
  }

 private:
  uint32_t start_, leading_, stride_, width_;
};

// One operation of the warp's queue, as it sees tensor memory.
struct Work {
  Work(Warp& warp, bool follows_earlier_work)
      : done(warp.open_batch(warp.tensor_work)), line(warp.line), knowledge(warp.knowledge) {
    check_tcgen05_fence(warp);
    require(std::has_single_bit(warp.active), "more than one lane issues this");
    if (follows_earlier_work) knowledge.seen.add(done);
  }

  uint32_t* words(Block& block, uint32_t quarter, uint32_t address, uint32_t columns,
                  Use use) const {
    return tensor_words(block, quarter, address, columns, {done, line, use, Proxy::kAsync},
                        knowledge);
  }

  Event done;
  int line;
  Knowledge knowledge;
};

// Row r of 32 goes to four columns of lane r in every quarter.
Action copy(Decoder& d) {
  const int group = cta_group(d);
  d.need({"32x128b", "warpx4"});
  const Address to = d.address();
  return [=, descriptor = d.from()](Warp& warp) {
    const Work work(warp, waived(kCopyAfterMma));
    const Matrix matrix(warp[descriptor][warp.leader()]);
    for (int i = 0; i < group; ++i) {
      Block& block = group_member(warp, group, i);
      for (uint32_t quarter = 0; quarter < kQuarters; ++quarter) {
        uint32_t* words = work.words(block, quarter, to.of(warp, warp.leader()), 4, Use::kWrite);
        for (int row = 0; row < kWarpSize; ++row) {
          std::memcpy(words + row * kColumns, matrix.chunk(warp, block, row, 0, work.done), kChunk);
        }
      }
    }
  };
}

// N, from an instruction descriptor that must otherwise say e2m1 twice, ue4m3 and K-major.
uint32_t columns_of(uint32_t descriptor, uint32_t group) {
  constexpr uint32_t kFormats = 1 << 7 | 1 << 10;
  const uint32_t n = field(descriptor, 17, 6) * 8;
  if (descriptor != (kFormats | n / 8 << 17 | group << 27) || n == 0 || n > kMostN ||
      n % (8 * group)) {
    fail("the instruction descriptor %#x is not modelled", descriptor);
  }
  return n;
}

// Each block of the group has 128 rows of a and of the sums, its share of b, and all of b's scales.
// A row's scales are a word in the lane of the output row's quarter that is the row's number % 32,
// and in the column that is its number / 32.
Action multiply(Decoder& d) {
  const int group = cta_group(d);
  d.need({"kind::mxf4nvf4", "block_scale"});
  d.choice({"block16", "scale_vec::4X"});
  const Address sums_at = d.address();
  const Slot a_at = d.from(), b_at = d.from(), descriptor = d.from();
  const Address a_scales_at = d.address(), b_scales_at = d.address();
  return [=, accumulate = d.from()](Warp& warp) {
    const Work work(warp, true);
    const int lane = warp.leader();
    const uint32_t n = columns_of(warp[descriptor][lane], group), share = n / group;
    Nvfp4Row a[kBlockRows], b[kMostN];
    for (int i = 0; i < group; ++i) {
      Matrix(warp[b_at][lane])
          .read(warp, group_member(warp, group, i), share, work.done, b + i * share);
    }
    for (int i = 0; i < group; ++i) {
      Block& block = group_member(warp, group, i);
      Matrix(warp[a_at][lane]).read(warp, block, kBlockRows, work.done, a);
      for (uint32_t quarter = 0; quarter < kQuarters; ++quarter) {
        const auto read_scales = [&](uint32_t address, uint32_t count, Nvfp4Row* rows) {
          const uint32_t* words =
              work.words(block, quarter, address, (count + 31) / 32, Use::kRead);
          for (uint32_t row = 0; row < count; ++row) {
            std::memcpy(rows[row].scales, &words[row % 32 * kColumns + row / 32], sizeof *words);
          }
        };
        Nvfp4Row* rows = a + quarter * kWarpSize;
        read_scales(a_scales_at.of(warp, lane) + quarter, kWarpSize, rows);
        read_scales(b_scales_at.of(warp, lane), n, b);
        uint32_t* sums = work.words(block, quarter, sums_at.of(warp, lane), n, Use::kWrite);
        for (int row = 0; row < kWarpSize && !(warp[accumulate][lane] & 1); ++row) {
          std::memset(sums + row * kColumns, 0, n * sizeof *sums);
        }
        multiply_nvfp4(rows, kWarpSize, b, n, reinterpret_cast<float*>(sums), kColumns);
      }
    }
  };
}

Action commit(Decoder& d) {
  cta_group(d);
  d.need({"mbarrier::arrive::one", "b64"});
  d.allow({"shared::cluster"});
  const Address barrier = d.address();
  const Slot receivers = d.take("multicast::cluster") ? d.from() : kSink;
  return [=](Warp& warp) {
    for (int lane : Each{warp.active}) {
      const Event done = warp.open_batch(warp.tensor_work);
      ++warp.tensor_work.closed;
      const uint32_t named = barrier.of(warp, lane), own_rank = warp.cluster.owner(named).rank;
      for (int rank : Each{receivers == kSink ? 1u << own_rank : uint16_t(warp[receivers][lane])}) {
        arrive_after(warp, warp.cluster.block(rank).address_of(named), done);
      }
    }
    warp.yield();
  };
}

const Instructions instructions = {
    {"tcgen05.cp", copy},
    {"tcgen05.mma", multiply},
    {"tcgen05.commit", commit},
};

}  // namespace
}  // namespace sim
