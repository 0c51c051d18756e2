// One wrapper per Hopper instruction that our kernels use. No CUDA header is needed.
// Shared memory is addressed by 32-bit offsets throughout.

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define DEVICE static __device__ __forceinline__

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// L2 eviction policies, as `createpolicy` encodes them.
constexpr u64 EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000;

// ---- Threads and clusters

// True in one lane of a converged warp, always the same one.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

template <int COUNT> DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void block_sync() {
  asm volatile("bar.sync 1, %0;" ::"n"(COUNT) : "memory");
}

// Among the four warps of one group.
DEVICE void group_sync(u32 group) { asm volatile("bar.sync %0, 128;" ::"r"(2 + group) : "memory"); }

template <int COUNT> DEVICE void block_arrive() {
  asm volatile("bar.arrive 1, %0;" ::"n"(COUNT) : "memory");
}

DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A kernel launched to overlap its predecessor on the stream may touch no data before this.
DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
DEVICE void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }

// The same shared address in another block of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

// ---- Barriers in shared memory

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrivals take their turns in shared memory with the tensor cores' reads, so one lane arrives for
// its warp. compute-sanitizer's racecheck can't follow that, and gets a build in which all do.
#ifndef ARRIVING_LANES
#define ARRIVING_LANES 1
#endif

DEVICE void arrive_for_warp(u32 barrier, u32 lane) {
  __syncwarp();
  if (lane < ARRIVING_LANES) arrive(barrier);
}

DEVICE void arrive_remote(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Returns once the phase with this parity is complete.
DEVICE void wait(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "RETRY: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra RETRY; }" ::"r"(barrier), "r"(parity) : "memory");
}

// Waits for the first phase, and makes visible what the cluster's other blocks sent with it.
DEVICE void wait_for_cluster(u32 barrier) {
  asm volatile(
      "{ .reg .pred done;\n"
      "RETRY: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], 0;\n"
      "@!done bra RETRY; }" ::"r"(barrier) : "memory");
}

// ---- Copies

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void prefetch_line(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

// Loads a box into this block alone, or into the same place in the BLOCKS whose ranks `mask` has.
template <u32 BLOCKS>
DEVICE void tma_load(u32 to, const TensorMap& map, u32 column, u32 row, u32 barrier, u64 policy,
                     u16 mask = (1 << BLOCKS) - 1) {
  if constexpr (BLOCKS > 1)
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(to),
        "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(mask), "l"(policy) : "memory");
  else
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
        "l"(&map), "r"(column), "r"(row), "r"(barrier), "l"(policy) : "memory");
}

// Both addresses and the size are multiples of 16. The barrier must expect these bytes.
DEVICE void bulk_load(u32 to, const void* from, u32 bytes, u32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

// The barrier's phase waits for these bytes too.
DEVICE void copy_in_one_piece(void* to_shared, const void* from, u32 bytes, u32 barrier) {
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
  bulk_load(u32(__cvta_generic_to_shared(to_shared)), from, bytes, barrier);
}

// Four bytes, without a register in between.
DEVICE void start_copy(void* to_shared, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               ::"r"(u32(__cvta_generic_to_shared(to_shared))), "l"(from) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns once all but the last PENDING committed groups of this thread are complete.
template <int PENDING> DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void tma_store(const TensorMap& map, u32 column, u32 row, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
}

// Returns once all but the last PENDING stores of this thread have read their source.
template <int PENDING> DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Orders this thread's writes to shared memory before later reads by TMA.
DEVICE void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Writes four floats into another block and counts their bytes on its barrier.
DEVICE void send(u32 to, const float* v, u32 barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
      ::"r"(to), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]), "r"(barrier) : "memory");
}

DEVICE void add_floats(float* total, u32 from) {
  float4 v;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(from) : "memory");
  total[0] += v.x, total[1] += v.y, total[2] += v.z, total[3] += v.w;
}

// A warp stores 16 rows of 32 bytes. Lane i addresses half i / 16 of row i % 16.
DEVICE void store_matrix(u32 to, const u32* v) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(to), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]) : "memory");
}

// A warp stores its 16 × 8 values as 8 rows of 32 bytes. Lane i addresses half i / 8 of row i % 8.
DEVICE void store_matrix_transposed(u32 to, const u32* v) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
               ::"r"(to), "r"(v[0]), "r"(v[1]) : "memory");
}

// Where TMA's swizzle puts a byte of a box whose rows have ROW_BYTES (32, 64 or 128).
template <u32 ROW_BYTES> DEVICE u32 swizzle(u32 offset) {
  return offset ^ (offset >> 3 & (ROW_BYTES - 16));
}

DEVICE u32 pack_bf16(float first, float second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// ---- Tensor cores

// Describes swizzled rows of 128 bytes, in groups of eight that lie 1024 bytes apart.
// Adding 1 to the result moves 16 bytes along the rows.
DEVICE u64 describe(u32 address) {
  return 1ull << 62 | u64(1024 >> 4) << 32 | address % (1 << 18) >> 4;
}

DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of an accumulator across a wait.
template <int COUNT> DEVICE void pin(float (&d)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

// As `pin`, for integers.
template <typename Integer, int COUNT> DEVICE void pin_integers(Integer (&d)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(d[i])::"memory");
}
