// The producer of the grouped kernel: it claims tiles, tells the consumers of them, and fills the
// stages. Strips differ in size, so a block takes its next tile from a counter when it is ready.
#pragma once

#include "common/runs/product.cuh"
#include "sm90/schedule.cuh"
#include "sm90/tile.cuh"

namespace ARCHFLAGS_NAMESPACE {

// A Tile whose strips may have fewer rows.
template <int kTokens>
struct RunTile : Tile<kTokens> {
  static constexpr int kGranule = kTokens <= 16 ? 8 : 16;  // the MMA's N is a multiple of this
  static constexpr int kNarrowest = kTokens <= 16 ? 8 : 32;

  // A strip is copied as a few boxes, each half the last: one copy costs as much as many rows.
  static constexpr int kBoxes = kTokens <= 16 ? 2 : kTokens <= 64 ? 3 : 4;

  // With more rows, the producer's threads cannot keep up, and a copy beforehand is faster.
  static constexpr bool kGathers = kTokens <= 16;
};

constexpr int kMostBoxes = 4;

struct RunArguments {
  CUtensorMap maps[kMostBoxes];  // of x, unless it is gathered
  RunProduct product;
  int chunks;  // in one panel of w
  uint32_t panels;
  SplitK split;
  int stages;
};

// One tile and slice. No rows means that there are no more.
struct alignas(16) Job {
  int first, rows, panel;
  uint16_t group, slice;
};

// A job travels with its first stage. The slots follow the ring's barriers.
constexpr int kJobBytes = kMaxStages * sizeof(Job);

template <class T>
__device__ __forceinline__ Job& job_of(const Ring<T>& ring) {
  return reinterpret_cast<Job*>(ring.memory + ring.stages * T::kStageBytes +
                                kBarrierBytes)[ring.stage];
}

// A block's jobs. The first has the block's own number.
class Jobs {
 public:
  __device__ explicit Jobs(const RunArguments& args)
      : args_(args), table_(args.product.table), schedule_{table_.count(), args.panels} {}

  // Asks for the number of the job after the one that take() last gave. It does not wait.
  __device__ __forceinline__ void claim() {
    const bool in_turn = table_.lone_rows > 0 || count() <= gridDim.x;
    if (!in_turn) index_ = atomicAdd(&table_.counts->tickets[args_.product.ticket], 1);
    claimed_ = true;
  }

  __device__ __forceinline__ Job take() {
    if (claimed_) index_ += gridDim.x;
    for (; index_ < count(); index_ += gridDim.x) {  // only lone rows can be empty
      const Place place = schedule_.place(index_ / args_.split.count);
      const Strip strip = table_[place.strip];
      if (strip.rows == 0) continue;
      return {strip.first, strip.rows, place.panel, static_cast<uint16_t>(strip.group),
              static_cast<uint16_t>(index_ % args_.split.count)};
    }
    return {};
  }

 private:
  __device__ uint32_t count() const { return schedule_.tiles() * args_.split.count; }

  const RunArguments& args_;
  const StripTable& table_;
  const Schedule schedule_;
  uint32_t index_ = blockIdx.x;
  bool claimed_ = false;
};

__device__ __forceinline__ const uint8_t* weights_of(const RunArguments& args, const Job& job) {
  const int64_t panel = int64_t{job.group} * args.panels + job.panel;
  const int chunk = args.split.first_tile(job.slice) * kStepChunks;
  return args.product.w.data + (panel * args.chunks + chunk) * kChunkBytes;
}

// Hopper's copy engine cannot gather, so each lane copies 16 bytes of every fourth row, into the
// places where the 128-byte swizzle would put them.
template <class T>
class GatheredRows {
 public:
  static constexpr int kThreads = 32;

  __device__ __forceinline__ GatheredRows(const RunArguments& args, const Job& job)
      : k_(args.product.w.cols) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const auto* x = static_cast<const uint16_t*>(args.product.x);
      rows_[i] =
          row(i) < job.rows ? x + int64_t{args.product.sources[job.first + row(i)]} * k_ : nullptr;
    }
  }

  __device__ uint32_t announced_bytes() const { return 0; }

  __device__ __forceinline__ void copy(uint32_t to, int column, uint32_t) const {
    const int piece = threadIdx.x % 8;
    column += piece * 8;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (rows_[i] == nullptr) continue;
      const auto* from = reinterpret_cast<const uint8_t*>(rows_[i] + (column < k_ ? column : 0));
      copy_async<16>(to + row(i) * 128 + (piece ^ row(i) % 8) * 16, from, column < k_);
    }
  }

 private:
  static constexpr int kCopies = T::kTokens / 4;
  static __device__ __forceinline__ int row(int i) { return threadIdx.x % 32 / 8 + 4 * i; }

  int k_;
  const uint16_t* rows_[kCopies];
};

template <class T>
class BoxedRows {
 public:
  static constexpr int kThreads = 1;

  __device__ __forceinline__ BoxedRows(const RunArguments& args, const Job& job)
      : maps_(args.maps),
        first_(args.product.one_row ? 0 : job.first),
        rows_(round_up(job.rows, T::kTokens >> (T::kBoxes - 1))) {}

  __device__ uint32_t announced_bytes() const { return rows_ * kRowBytes; }

  __device__ __forceinline__ void copy(uint32_t to, int column, uint32_t barrier) const {
#pragma unroll
    for (int i = 0; i < T::kBoxes; ++i) {
      const int height = T::kTokens >> i, above = rows_ & -(2 * height);
      if (rows_ & height)
        copy_box(to + above * kRowBytes, maps_[i], column, first_ + above, barrier);
    }
  }

 private:
  static constexpr int kRowBytes = kChunkDepth * 2;

  const CUtensorMap* maps_;
  int first_, rows_;
};

// By one warp, or by its elected lane, as Rows::kThreads says. Rows of a stage beyond the strip's
// hold anything: they reach only sums that are never stored.
template <class T, class Rows>
__device__ __forceinline__ void feed(const RunArguments& args, Ring<T> ring) {
  constexpr bool kByLanes = Rows::kThreads > 1;
  constexpr int kClaimAhead = 4 * T::kChunks;  // hides the counter's latency, and little more
  const auto leads = [] { return !kByLanes || is_elected(); };
  wait_for_previous_kernel();
  Jobs jobs(args);
  for (;;) {
    Job job = leads() ? jobs.take() : Job{};
    barrier_wait(ring.empty(), ring.parity ^ 1);
    if (leads()) job_of(ring) = job;
    if constexpr (kByLanes) {
      __syncwarp();
      job = job_of(ring);
    }
    if (job.rows == 0) break;

    const uint8_t* w = weights_of(args, job);
    const int first = args.split.first_tile(job.slice) * kStepChunks;
    const int end = first + args.split.tile_count(job.slice) * kStepChunks;
    const Rows rows(args, job);
    for (int chunk = first; chunk < end; chunk += T::kChunks, w += T::kWBytes, ring.advance()) {
      barrier_wait(ring.empty(), ring.parity ^ 1);
      if (leads()) {
        barrier_expect(ring.full(), T::kWBytes + T::kChunks * rows.announced_bytes());
        copy_bytes(shared_address(ring.w(0)), w, T::kWBytes, ring.full(), evict_first());
      }
#pragma unroll
      for (int c = 0; c < T::kChunks; ++c) {
        rows.copy(shared_address(ring.x(c)), (chunk + c) * kChunkDepth, ring.full());
      }
      if constexpr (kByLanes) barrier_arrive_after_copies(ring.full());
      if (chunk == max(first, end - kClaimAhead) && leads()) jobs.claim();
    }
  }

  let_next_kernel_start();
  if (leads()) barrier_expect(ring.full(), 0);
  if constexpr (kByLanes) {
    barrier_arrive_after_copies(ring.full());
    commit_copies();
    wait_for_copies<0>();  // an arrival must not outlive its thread
  }
}

}  // namespace ARCHFLAGS_NAMESPACE
