// The sm12x kernel for large products. Tiles are 128 x 128, and K goes in stages of 128.
//
// A block stays on its multiprocessor and strides over the tiles and their slices of K. One thread
// fills a ring of stages by TMA, and runs ahead into the next tile while eight warps, which only
// multiply, store the last from their registers.
#pragma once

#include <archflags/variant.h>

#include <algorithm>
#include <climits>
#include <cstdint>

#include "common/dependent_launch.cuh"
#include "common/matmul.h"
#include "common/split_k.h"
#include "sm12x/tma_stage.cuh"

namespace ARCHFLAGS_NAMESPACE {

// The scales must be whole swizzled tiles, with no padding along K, and outputs are stored in
// pairs.
inline bool suits_tma(const Gemm& problem) {
  return problem.a.layout == NVFP4_LAYOUT_SWIZZLED && problem.b.layout == NVFP4_LAYOUT_SWIZZLED &&
         problem.a.cols % kStep == 0 && problem.b.rows % 2 == 0;
}

struct TmaArguments {
  TmaOperand a, b;
  Epilogue epilogue;
  float* partials;  // [slices, m, n], or null to apply the epilogue
  SplitK split;
  uint32_t m, n, tiles, jobs;
};

// One slice of one tile.
struct Job {
  __device__ __forceinline__ Job(const TmaArguments& arguments, uint32_t index)
      : slice(index / arguments.tiles),
        origin(tile_origin<TmaTile>(index % arguments.tiles, arguments.m, arguments.n)),
        first(arguments.split.first_tile(slice)),
        end(first + arguments.split.tile_count(slice)) {}

  int slice;
  Origin origin;
  int first, end;  // stages along K
};

// A place in the ring. The stages come first in shared memory, then two barriers for each.
struct Ring {
  static constexpr int kStagesBytes = TmaTile::kStages * kTmaStageBytes;
  static constexpr int kBytes = kStagesBytes + TmaTile::kStages * 2 * sizeof(uint64_t);
  static_assert(kBytes <= ARCHFLAGS_MAX_SHARED_MEMORY);

  __device__ __forceinline__ const uint8_t* stage() const {
    return memory + index * kTmaStageBytes;
  }
  __device__ __forceinline__ uint32_t full() const {
    return shared_address(memory) + kStagesBytes + index * 2 * sizeof(uint64_t);
  }
  __device__ __forceinline__ uint32_t empty() const { return full() + sizeof(uint64_t); }

  __device__ __forceinline__ void advance() {
    if (++index == TmaTile::kStages) index = 0, parity ^= 1;
  }

  const uint8_t* memory;
  uint32_t index = 0, parity = 0;
};

__device__ __forceinline__ void produce(const TmaArguments& arguments, Ring ring) {
  for (uint32_t index = blockIdx.x; index < arguments.jobs; index += gridDim.x) {
    const Job job(arguments, index);
#pragma unroll 1
    for (int tile = job.first; tile < job.end; ++tile, ring.advance()) {
      const uint32_t to = shared_address(ring.stage());
      barrier_wait(ring.empty(), ring.parity ^ 1);  // passes at once in the first round
      barrier_expect(ring.full(), kTmaStageBytes);
      arguments.a.copy(to, job.origin.m, tile, ring.full());
      arguments.b.copy(to + TmaOperand::kBytes, job.origin.n, tile, ring.full());
    }
  }
}

// A lane's outputs of one job.
class CombOutput {
 public:
  // Made before the main loop, so that the bias arrives in the meantime.
  __device__ __forceinline__ CombOutput(const TmaArguments& arguments, const Job& job,
                                        const Position<TmaTile>& at)
      : arguments_(arguments) {
    const int row = job.origin.m + at.warp_m * kCombRows + at.quad;
    const int column = job.origin.n + at.warp_n * kCombsB * kCombRows + 2 * at.member;
    rows_left_ = arguments.m - row;
    columns_left_ = arguments.n - column;
    first_ = (int64_t{job.slice} * arguments.m + row) * arguments.n + column;
    const auto* bias = static_cast<const uint16_t*>(arguments.epilogue.bias);
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) {
      const int right = offset(i / 2) + i % 2;
      bias_[i] = bias != nullptr && offset(i / 2) < columns_left_ ? bias[column + right] : 0;
    }
  }

  __device__ __forceinline__ void store(const CombSums& sums, float scale) const {
    if (arguments_.partials != nullptr) {
      write(arguments_.partials, sums, [](int, float2 pair) { return pair; });
    } else if (arguments_.epilogue.dtype == NVFP4_BF16) {
      finish<NVFP4_BF16>(sums, scale);
    } else {
      finish<NVFP4_FP16>(sums, scale);
    }
  }

 private:
  static constexpr int kPairs = kCombsB * kScaleRuns;  // in a row

  static __device__ __forceinline__ constexpr int offset(int pair) {
    return pair / kCombsB * kRunRows + pair % kCombsB * kCombRows;
  }

  template <nvfp4_dtype kType>
  __device__ __forceinline__ void finish(const CombSums& sums, float scale) const {
    const Epilogue local = {nullptr, nullptr, bias_, nullptr, kType};
    write(static_cast<uint16_t*>(arguments_.epilogue.out), sums, [&](int i, float2 pair) {
      return local.round(fmaf(pair.x, scale, local.bias_at(2 * i)),
                         fmaf(pair.y, scale, local.bias_at(2 * i + 1)));
    });
  }

  template <class Element, class Convert>
  __device__ __forceinline__ void write(Element* out, const CombSums& sums,
                                        const Convert& convert) const {
    out += first_;
#pragma unroll
    for (int run = 0; run < kScaleRuns; ++run, out += int64_t{kRunRows} * arguments_.n) {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        const int comb = i % kCombsB, b_run = i / kCombsB;
        auto pair = convert(i, {sums.get(run, comb, b_run, 0), sums.get(run, comb, b_run, 1)});
        if (run * kRunRows < rows_left_ && offset(i) < columns_left_) {
          *reinterpret_cast<decltype(pair)*>(out + offset(i)) = pair;
        }
      }
    }
  }

  const TmaArguments& arguments_;
  int64_t first_;
  int rows_left_, columns_left_;
  uint16_t bias_[2 * kPairs];
};

// Each step's operands are loaded while the step before it multiplies.
__device__ __forceinline__ void consume(const TmaArguments& arguments, Ring ring) {
  const Position<TmaTile> at;
  const float scale = arguments.epilogue.scale();
  CombStep even(at, 0), odd(at, 1);
  for (uint32_t index = blockIdx.x; index < arguments.jobs; index += gridDim.x) {
    const Job job(arguments, index);
    const CombOutput output(arguments, job, at);
    CombSums sums = {};
    const auto start_stage = [&] {
      barrier_wait(ring.full(), ring.parity);
      even.load(ring.stage());
    };
    start_stage();
#pragma unroll 1
    for (int left = job.end - job.first; left > 0; --left) {
      odd.load(ring.stage());
      even.multiply(sums);
      // Every lane's loads must have ended before TMA, another proxy, overwrites the stage.
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncwarp();
      barrier_arrive_if(at.lane == 0, ring.empty());
      ring.advance();
      if (left > 1) start_stage();
      odd.multiply(sums);
    }
    if (index + gridDim.x >= arguments.jobs) let_next_kernel_start();
    output.store(sums, scale);
  }
}

constexpr int kTmaThreads = TmaTile::kThreads + kWarpSize;

__global__ void __launch_bounds__(kTmaThreads, 1)
    tma_kernel(const __grid_constant__ TmaArguments arguments) {
  extern __shared__ __align__(1024) uint8_t tma_memory[];
  const bool is_producer = threadIdx.x == TmaTile::kThreads;
  if (is_producer) {
    arguments.a.prefetch();
    arguments.b.prefetch();
  } else if (threadIdx.x < TmaTile::kStages) {
    const Ring slot = {tma_memory, threadIdx.x};
    barrier_init(slot.full(), 1);
    barrier_init(slot.empty(), TmaTile::kThreads / kWarpSize);
    publish_barriers();
  }
  __syncthreads();
  wait_for_previous_kernel();

  // The shuffle shows the compiler that a warp goes one way, so the ring is in uniform registers.
  if (__shfl_sync(~0u, threadIdx.x < TmaTile::kThreads, 0)) {
    consume(arguments, {tma_memory});
  } else if (is_producer) {
    produce(arguments, {tma_memory});
  }
}

inline cudaError_t launch_tma(const Gemm& problem, const Epilogue& epilogue, const SplitK& split) {
  const int64_t tiles = TmaTile::count(problem.a.rows, problem.b.rows), jobs = tiles * split.count;
  if (jobs > INT_MAX) return cudaErrorInvalidConfiguration;
  TmaArguments arguments = {};
  if (const cudaError_t error = arguments.a.describe(problem.a)) return error;
  if (const cudaError_t error = arguments.b.describe(problem.b)) return error;
  arguments.epilogue = epilogue;
  arguments.partials = split.count == 1 ? nullptr : static_cast<float*>(problem.workspace);
  arguments.split = split;
  arguments.m = problem.a.rows;
  arguments.n = problem.b.rows;
  arguments.tiles = tiles;
  arguments.jobs = jobs;
  const unsigned blocks = std::min<int64_t>(jobs, problem.device.multiprocessors);
  return launch_kernel(tma_kernel, {blocks, kTmaThreads, Ring::kBytes, problem.stream, true},
                       arguments);
}

}  // namespace ARCHFLAGS_NAMESPACE
