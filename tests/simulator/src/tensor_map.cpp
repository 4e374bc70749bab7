// Tensor maps: the driver's encoder, and the instructions that rewrite one on the device.
#include "tensor_map.h"

#include <cuda.h>

#include <cstring>

#include "memory.h"

namespace sim {

uint32_t TensorMap::box_rows() const {
  uint32_t rows = 1;
  for (int i = 1; i < rank; ++i) rows *= box[i];
  return rows;
}

const char* TensorMap::flaw() const {
  if (rank < 1 || rank > kMostRank) return "its rank is not from 1 to 5";
  if (address % 16) return "its address is not aligned to 16 bytes";
  for (int i = 0; i < rank; ++i) {
    if (extents[i] < 1 || extents[i] > uint64_t{1} << 32) return "an extent is not from 1 to 2^32";
    if (box[i] < 1 || box[i] > 256) return "a side of its box is not from 1 to 256";
    if (i > 0 && (strides[i - 1] % 16 || strides[i - 1] >> 40)) {
      return "a stride is not a multiple of 16 below 2^40";
    }
  }
  if (extents[0] * element_bits % 8) return "its rows end within a byte";
  if (box[0] * element_bits % 128) return "the rows of its box are not multiples of 16 bytes";
  if (swizzle_bytes > 16 && row_bytes() > swizzle_bytes) return "its box is wider than its swizzle";
  return nullptr;
}

TensorMap read_tensor_map(Warp& warp, int lane, uint64_t address) {
  require(address % 64 == 0, "the tensor map is not aligned to 64 bytes");
  TensorMap map;
  std::memcpy(&map, global_bytes(warp, address, TensorMap::kBytes), sizeof map);
  if (const char* flaw = map.flaw()) fail("the tensor map is invalid: %s", flaw);

  if (warp.cluster.rewritten_maps.contains(address)) {
    auto& [versions, history] = warp.cluster.rewritten_maps[address];
    require(warp.knowledge.seen.has({versions.agent, versions.closed}),
            "race on a tensor map: no fence.proxy.tensormap has acquired its last change");
    const Event done = warp.open_batch(warp.bulk_copies[lane]);
    history.touch(0, 1, {done, warp.line, Use::kRead, Proxy::kGeneric}, warp.knowledge);
  }
  return map;
}

namespace {

Action replace_field(Decoder& d) {
  enum { kAddress, kExtent, kStride };
  const int field = d.choice({"global_address", "global_dim", "global_stride"});
  const Space space = d.space();
  d.need({"b1024", field == kExtent ? "b32" : "b64"});
  const Address where = d.address();
  const uint64_t dimension = field == kAddress ? 0 : d.constant();
  require(dimension < TensorMap::kMostRank - (field == kStride), "there is no such dimension");
  return [=, from = d.from()](Warp& warp) {
    for (int lane : Each{warp.active}) {
      uint8_t* bytes = bytes_at(warp, space, where.of(warp, lane), TensorMap::kBytes, Use::kWrite);
      TensorMap& map = *reinterpret_cast<TensorMap*>(bytes);
      if (field == kAddress) map.address = warp[from][lane];
      if (field == kExtent) map.extents[dimension] = static_cast<uint32_t>(warp[from][lane]);
      if (field == kStride) map.strides[dimension] = warp[from][lane];
    }
  };
}

Action publish(Decoder& d) {
  d.need({"global", "shared::cta", "tensormap::generic", "release", "gpu", "sync", "aligned"});
  const Address to = d.address(), from = d.address();
  require(d.constant() == TensorMap::kBytes, "a tensor map has 128 bytes");
  return [=](Warp& warp) {
    if (!warp.gather()) return;
    const uint64_t target = to.of(warp, warp.leader()), source = from.of(warp, warp.leader());
    auto& [versions, history] = warp.cluster.rewritten_maps[target];
    history.touch(0, 1, {warp.now(), warp.line, Use::kWrite, Proxy::kGeneric}, warp.knowledge);
    warp.cluster.ensure(versions.agent);
    ++versions.closed;
    std::memcpy(bytes_at(warp, Space::kGlobal, target, TensorMap::kBytes, Use::kWrite),
                bytes_at(warp, Space::kShared, source, TensorMap::kBytes, Use::kRead),
                TensorMap::kBytes);
  };
}

Action acquire(Decoder& d) {
  d.need({"gpu"});
  const Address where = d.address();
  require(d.constant() == TensorMap::kBytes, "a tensor map has 128 bytes");
  return [=](Warp& warp) {
    for (int lane : Each{warp.active}) {
      const auto found = warp.cluster.rewritten_maps.find(where.of(warp, lane));
      if (found == warp.cluster.rewritten_maps.end()) continue;
      auto& [versions, history] = found->second;
      history.touch(0, 1, {warp.now(), warp.line, Use::kRead, Proxy::kGeneric}, warp.knowledge);
      warp.knowledge.seen.add({versions.agent, versions.closed});
    }
  };
}

const Instructions instructions = {
    {"tensormap.replace.tile", replace_field},
    {"tensormap.cp_fenceproxy", publish},
    {"fence.proxy.tensormap::generic.acquire", acquire},
};

}  // namespace
}  // namespace sim

CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  constexpr uint16_t kBits[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4};  // by type
  if (type >= std::size(kBits) || swizzle > CU_TENSOR_MAP_SWIZZLE_128B ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (rank > sim::TensorMap::kMostRank) return CUDA_ERROR_INVALID_VALUE;
  sim::TensorMap map = {reinterpret_cast<uint64_t>(address)};
  map.rank = rank, map.element_bits = kBits[type], map.swizzle_bytes = 16 << swizzle;
  for (uint32_t i = 0; i < rank; ++i) {
    if (steps[i] != 1) return CUDA_ERROR_NOT_SUPPORTED;
    map.extents[i] = extents[i];
    map.box[i] = std::min<uint32_t>(box[i], UINT16_MAX);
    if (i > 0) map.strides[i - 1] = strides[i - 1];
  }
  if (map.flaw()) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(std::memset(out, 0, sizeof *out), &map, sizeof map);
  return CUDA_SUCCESS;
}
