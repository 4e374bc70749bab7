// linear_fp8 on Hopper: x is rounded into the workspace, for the kernel of fp8_kernel.cuh.
#include <algorithm>

#include "common/arena.h"
#include "common/matmul.h"
#include "sm90/fp8_input.cuh"
#include "sm90/fp8_kernel.cuh"
#include "sm90/host.cuh"

namespace ARCHFLAGS_NAMESPACE {

Schedule schedule_of(const Linear& p) {
  return {static_cast<uint32_t>(ceil_div(p.m, Fp8Tile::kTokens)),
          static_cast<uint32_t>(ceil_div(p.w.rows, kChunkRows))};
}

RowsToRound rows_of(const Linear& p, Arena& arena) {
  const uint32_t blocks = p.w.cols / kBlock, padded = round_up(blocks, kChunkBlocks);
  return {static_cast<const uint4*>(p.x), arena.take<uint4>(p.m * padded),
          arena.take<float>(round_up(p.m, Fp8Tile::kTokens)), blocks, padded};
}

const char* rejects(const Linear& p) {
  if (p.splits > 1) return "it does not split K";
  return p.w.layout == NVFP4_LAYOUT_PACKED ? nullptr : "it reads only a packed weight";
}

// The exact kernel has smaller tiles and can split K, and it need not round x first.
const char* defers(const Linear& p) {
  constexpr int64_t kLeastRows = 192, kLeastTiles = 96, kLeastExtent = 1024;
  const Schedule schedule = schedule_of(p);
  const bool pays = p.m >= kLeastRows &&
                    int64_t{schedule.strips} * schedule.panels >= kLeastTiles &&
                    std::min(p.w.rows, p.w.cols) >= kLeastExtent;
  return pays ? nullptr : "the exact kernel is as fast for a product this small";
}

size_t workspace_bytes(const Linear& p) {
  Arena arena(nullptr);
  rows_of(p, arena);
  return arena.used();
}

cudaError_t launch(const Linear& p) {
  constexpr int kOtherBytes = kBarrierBytes + sizeof(Fp8Tables);
  constexpr int kStages = stages_in(1, Fp8Tile::kStageBytes, kOtherBytes);
  Arena arena(p.workspace);
  const RowsToRound rows = rows_of(p, arena);
  const auto round =
      p.dtype == NVFP4_BF16 ? round_rows_kernel<NVFP4_BF16> : round_rows_kernel<NVFP4_FP16>;
  if (const cudaError_t error =
          launch_kernel(round, {dim3(p.m), kRoundThreads, 0, p.stream, true}, rows))
    return error;

  Fp8Arguments args = {};
  args.w = p.w.data;
  args.epilogue = {nullptr, p.w.global_scale, p.bias, p.out, p.dtype};
  args.m = p.m;
  args.n = p.w.rows;
  args.chunks = chunks_per_row(p.w.cols);
  args.schedule = schedule_of(p);
  args.split = split_k<kStepDepth>(p.w.cols, 1);
  args.stages = kStages;
  args.row_scales = rows.scales;
  const uint64_t m = p.m, k = uint64_t{rows.padded_blocks} * kBlock;
  const BoxedMatrix x = {rows.codes, CU_TENSOR_MAP_DATA_TYPE_UINT8, 1, m, k, Fp8Tile::kTokens,
                         kStepDepth, CU_TENSOR_MAP_SWIZZLE_128B};
  if (const cudaError_t error = encode_map(x, args.x)) return error;
  const BoxedMatrix chunk = {p.w.data,
                             CU_TENSOR_MAP_DATA_TYPE_UINT32,
                             4,
                             kChunkBytes / kLineBytes,
                             kLineBytes / 4,
                             kChunkBytes / kLineBytes,
                             kLineBytes / 4,
                             CU_TENSOR_MAP_SWIZZLE_128B};
  const uint64_t chunks = packed_bytes(p.w.rows, p.w.cols) / kChunkBytes;
  const BoxedStack stack = {chunks, kChunkBytes, Fp8Tile::kChunks};
  if (const cudaError_t error = encode_map(chunk, args.w_chunks, stack)) return error;
  const dim3 blocks(
      std::min<uint32_t>(args.schedule.strips * args.schedule.panels, p.device.multiprocessors));
  constexpr size_t kShared = kStages * Fp8Tile::kStageBytes + kOtherBytes;
  return launch_kernel(fp8_kernel, {blocks, Fp8Tile::kThreads, kShared, p.stream, true}, args);
}

const MatmulVariant<Linear> entry = {rejects, workspace_bytes, launch, nullptr, defers};

}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
