// The instructions that only these kernels use.

#include "ptx.cuh"

DEVICE u32 shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return u32(__cvta_generic_to_shared(memory));
}

// Makes each block's writes to shared memory visible to the others.
DEVICE void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

template <int COUNT> DEVICE void load_words(u32 (&words)[COUNT], u32 from) {
  if constexpr (COUNT == 1) asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(from));
  if constexpr (COUNT == 2)
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "r"(from));
  if constexpr (COUNT == 4)
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(from));
}

// From global memory, and past L1.
template <int COUNT> DEVICE void load_once(u32 (&words)[COUNT], const void* from) {
  if constexpr (COUNT == 2)
    asm volatile("ld.global.L1::no_allocate.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1]) : "l"(from));
  if constexpr (COUNT == 4)
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(from));
}

// Adds the value of the lane whose number differs in these bits.
DEVICE float add_lane(float value, u32 bits) { return value + __shfl_xor_sync(~0u, value, bits); }

DEVICE void store_float(u32 to, float value) {
  asm volatile("st.shared.f32 [%0], %1;" ::"r"(to), "f"(value) : "memory");
}

DEVICE void add_from_cluster(float* total, u32 from) {
  float4 v;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(from));
  total[0] += v.x, total[1] += v.y, total[2] += v.z, total[3] += v.w;
}

DEVICE void bulk_load(u32 to, const void* from, u32 bytes, u32 barrier, u64 policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to), "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
      : "memory");
}

// Unlike __byte_perm, it can spread a byte's sign.
DEVICE u32 pick_bytes(u32 word, u32 selectors) {
  u32 picked;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(picked) : "r"(word), "r"(selectors));
  return picked;
}

// The bits of `first` that the mask has, and the others of `second`.
DEVICE u32 merge(u32 first, u32 second, u32 mask) {
  u32 merged;
  asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(merged) : "r"(first), "r"(second), "r"(mask));
  return merged;
}

// In this form, the product that follows takes it at no cost.
DEVICE u32 half_twice(u32 pair, bool high) {
  u16 halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[high]));
  return pair;
}

DEVICE u32 times_bf16(u32 pair, u32 factors) {
  u32 product;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(pair), "r"(factors));
  return product;
}

// d[16, 8] += a[16, 16] @ b[8, 16]ᵀ
DEVICE void mma(float* d, const u32* a, const u32* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
