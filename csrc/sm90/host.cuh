// What the launches of the dense and the grouped kernel share: shared memory and the map of x.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "common/tensor_map.h"
#include "sm90/tile.cuh"

namespace ARCHFLAGS_NAMESPACE {

// The system keeps 1 KiB of shared memory for each resident block.
constexpr int shared_bytes(int resident) {
  return (ARCHFLAGS_MAX_SHARED_MEMORY + 1024) / resident - 1024;
}

// As many as fit, which also keeps more blocks than planned off a multiprocessor.
constexpr int stages_in(int resident, int stage_bytes, int other_bytes) {
  return std::min((shared_bytes(resident) - other_bytes) / stage_bytes, kMaxStages);
}

template <class Function>
cudaError_t allow_shared_memory(Function* function) {
  return cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              shared_bytes(1));
}

// Boxes of `tokens` rows by one chunk.
inline cudaError_t describe_x(const void* x, uint64_t rows, uint64_t columns, uint32_t tokens,
                              CUtensorMap& map) {
  return encode_map({x, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizeof(uint16_t), rows, columns, tokens,
                     kChunkDepth, CU_TENSOR_MAP_SWIZZLE_128B},
                    map);
}

}  // namespace ARCHFLAGS_NAMESPACE
