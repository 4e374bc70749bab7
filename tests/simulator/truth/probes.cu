// Small kernels that show what TMA, mbarriers, clusters and warp collectives do. They use the
// instruction forms of the Blackwell kernels, as far as Hopper has them, so that the same PTX can
// run on Hopper and in the simulator.
#include <cuda.h>

#include <cstdint>

namespace {

constexpr int kWindow = 4096;  // the bytes of shared memory that a probe shows
constexpr uint64_t kEvictNormal = 0x1000000000000000;

struct Shared {
  uint32_t window[kWindow / 4];
  CUtensorMap map;
  uint64_t barrier;
};

extern __shared__ __align__(1024) Shared shared[];

__device__ uint32_t address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ uint32_t in_block(uint32_t address, uint32_t rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ uint32_t cluster_rank() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ void arrive_expecting(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;" ::"r"(barrier),
               "r"(bytes)
               : "memory");
}

__device__ uint32_t has_passed(uint32_t parity) {
  uint32_t passed;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
      "p; }"
      : "=r"(passed)
      : "r"(address(&shared->barrier)), "r"(parity)
      : "memory");
  return passed;
}

// It gives up, so that a wrong count of bytes does not hang a GPU.
__device__ void wait(uint32_t parity) {
#pragma unroll 1
  for (int tries = 0; tries < (1 << 20) && !has_passed(parity); ++tries) {
  }
}

// Fills the window with a pattern, and readies the barrier of every block.
__device__ void start(uint32_t arrivals) {
  for (int i = threadIdx.x; i < kWindow / 4; i += 32) shared->window[i] = (i + 1) * 0x9E3779B1;
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address(&shared->barrier)),
                 "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;");
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  sync_cluster();
}

__device__ void show(uint32_t* out) {
  for (int i = threadIdx.x; i < kWindow / 4; i += 32) {
    out[blockIdx.x * kWindow / 4 + i] = shared->window[i];
  }
  sync_cluster();
}

#define LOAD(rank) \
  "cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes"

__device__ void load_3d(const CUtensorMap* map, uint32_t to, uint32_t barrier, int4 at) {
  asm volatile(LOAD("3d") ".L2::cache_hint [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to), "l"(map),
               "r"(barrier), "r"(at.x), "r"(at.y), "r"(at.z), "l"(kEvictNormal)
               : "memory");
}

}  // namespace

// One box, from `at` to `offset` in the window of block `to`. Block 0 asks for it.
extern "C" __global__ void load(const __grid_constant__ CUtensorMap map, int4 at, uint32_t offset,
                                uint32_t bytes, uint32_t to, uint32_t* out) {
  start(1);
  if (threadIdx.x == 0 && cluster_rank() == 0) {
    const uint32_t barrier = in_block(address(&shared->barrier), to);
    arrive_expecting(barrier, bytes);
    load_3d(&map, in_block(address(shared) + offset, to), barrier, at);
  }
  if (cluster_rank() == to) wait(0);
  show(out);
}

// Block 1 asks for one box of a 4-D tensor, for the blocks in `mask`.
extern "C" __global__ void multicast(const __grid_constant__ CUtensorMap map, int4 at,
                                     uint32_t bytes, uint32_t mask, uint32_t* out) {
  start(1);
  const uint32_t barrier = address(&shared->barrier);
  const bool receives = mask >> cluster_rank() & 1;
  if (threadIdx.x == 0 && receives) arrive_expecting(barrier, bytes);
  if (threadIdx.x == 0 && cluster_rank() == 1) {
    asm volatile(LOAD("4d") ".multicast::cluster [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(
                     address(shared)),
                 "l"(&map), "r"(barrier), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w),
                 "h"(static_cast<uint16_t>(mask))
                 : "memory");
  }
  if (receives) wait(0);
  show(out);
}

extern "C" __global__ void store(const __grid_constant__ CUtensorMap map, int4 at,
                                 uint32_t offset) {
  start(1);
  if (threadIdx.x != 0) return;
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];"
      "cp.async.bulk.commit_group;"
      "cp.async.bulk.wait_group 0;" ::"l"(&map),
      "r"(address(shared) + offset), "r"(at.x), "r"(at.y), "r"(at.z)
      : "memory");
}

// Points a copy of `map` at another matrix, as a grouped kernel does, and loads a box through it.
extern "C" __global__ void replace(const uint32_t* map, CUtensorMap* copy, const void* matrix,
                                   uint32_t cols, uint32_t rows, uint64_t stride, uint32_t bytes,
                                   uint32_t* out) {
  reinterpret_cast<uint32_t*>(&shared->map)[threadIdx.x] = map[threadIdx.x];
  start(1);
  const uint64_t staged = address(&shared->map);
  if (threadIdx.x == 0) {
    asm volatile(
        "tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;"
        "tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 0, %2;"
        "tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 1, %3;"
        "tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 0, %4;" ::"l"(staged),
        "l"(matrix), "r"(cols), "r"(rows), "l"(stride)
        : "memory");
  }
  __syncwarp();
  asm volatile(
      "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
      "[%0], [%1], 128;"
      "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(copy),
      "r"(address(&shared->map))
      : "memory");
  if (threadIdx.x == 0) {
    arrive_expecting(address(&shared->barrier), bytes);
    load_3d(copy, address(shared), address(&shared->barrier), {});
  }
  wait(0);
  show(out);
}

// One thread takes the steps of `script` on a barrier of two arrivals. After each it writes which
// parities count as passed.
extern "C" __global__ void phases(const __grid_constant__ CUtensorMap map, uint32_t bytes,
                                  const uint8_t* script, uint8_t* out) {
  start(2);
  if (threadIdx.x != 0) return;
  const uint32_t barrier = address(&shared->barrier);
  uint32_t to = address(shared);
  for (; *script; ++script) {
    if (*script == 'a') arrive(barrier);
    if (*script == 'e') arrive_expecting(barrier, bytes);
    if (*script == 'l') load_3d(&map, to += 128, barrier, {});
    if (*script == '0' || *script == '1') wait(*script - '0');
    // Just as a phase ends there is no one answer, so a wait follows the step that ends one.
    if (*script != 'l' && script[1] != '0' && script[1] != '1') {
      *out++ = has_passed(0) + 2 * has_passed(1);
    }
  }
}

// Each block's place, and the bits of a shared address. CUTLASS reaches the first block of a pair
// by clearing bit 24, so both arrive there, and only its barrier completes.
extern "C" __global__ void cluster(uint32_t* out) {
  start(2);
  const uint32_t barrier = address(&shared->barrier);
  if (threadIdx.x == 0) arrive(barrier & ~(1 << 24));
  sync_cluster();
  if (threadIdx.x == 0) {
    uint32_t x, y, cluster_x, cluster_y;
    asm("mov.u32 %0, %%cluster_ctaid.x; mov.u32 %1, %%cluster_ctaid.y;"
        "mov.u32 %2, %%clusterid.x; mov.u32 %3, %%clusterid.y;"
        : "=r"(x), "=r"(y), "=r"(cluster_x), "=r"(cluster_y));
    if (cluster_rank() % 2 == 0) wait(0);
    out += 8 * (blockIdx.y * gridDim.x + blockIdx.x);
    out[0] = cluster_rank(), out[1] = x, out[2] = y, out[3] = cluster_x, out[4] = cluster_y;
    out[5] = address(shared), out[6] = in_block(address(shared), 1), out[7] = has_passed(0);
  }
  sync_cluster();
}

extern "C" __global__ void collectives(uint32_t* out) {
  start(1);
  const uint32_t lane = threadIdx.x, value = shared->window[lane];
  out += 12 * lane;
  asm volatile("{ .reg .pred p; elect.sync %0|p, 0xFFFFFFFF; selp.u32 %1, 1, 0, p; }"
               : "=r"(out[0]), "=r"(out[1]));
  out[2] = __shfl_sync(~0u, value, value >> 9);
  out[3] = __shfl_sync(~0u, value, value >> 9, 8);
  out[4] = __shfl_up_sync(~0u, value, 3);
  out[5] = __shfl_up_sync(~0u, value, 3, 16);
  out[6] = __shfl_xor_sync(~0u, value, 21);
  out[7] = __ballot_sync(~0u, value & 64);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[8]), "=r"(out[9]), "=r"(out[10]), "=r"(out[11])
               : "r"(address(shared) + lane * 7 % 32 * 48));
}

// d += a b for each block. A lane's fragments are ten words: four of a, two of b and four of d.
#define MMA(name, type)                                                        \
  extern "C" __global__ void name(uint32_t* fragments) {                       \
    uint32_t* f = fragments + 10 * (blockIdx.x * 32 + threadIdx.x);            \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+r"(f[6]), "+r"(f[7]), "+r"(f[8]), "+r"(f[9])                       \
        : "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3]), "r"(f[4]), "r"(f[5]));   \
  }
MMA(mma_bf16, "bf16")
MMA(mma_f16, "f16")
