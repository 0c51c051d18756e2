// The instructions that only this kernel uses.

#include "ptx.cuh"

DEVICE u32 shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return u32(__cvta_generic_to_shared(memory));
}

// Makes each block's writes to shared memory visible to the others.
DEVICE void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

DEVICE void tma_prefetch(const TensorMap& map, u32 column, u32 row, u64 policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0, {%1, %2}], %3;"
               ::"l"(&map), "r"(column), "r"(row), "l"(policy) : "memory");
}

// Lane i addresses row i of 16 bytes. It gets word i % 4 of the rows i / 4, i / 4 + 8, and so on.
DEVICE void load_rows(u32 (&words)[4], u32 from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(from));
}

template <int COUNT> DEVICE void load_words(u32 (&words)[COUNT], u32 from) {
  if constexpr (COUNT == 1) asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(from));
  if constexpr (COUNT == 2)
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "r"(from));
  if constexpr (COUNT == 4)
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(from));
}

DEVICE void store_float(u32 to, float value) {
  asm volatile("st.shared.f32 [%0], %1;" ::"r"(to), "f"(value) : "memory");
}

DEVICE float4 load_from_cluster(u32 from) {
  float4 v;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(from));
  return v;
}

DEVICE u32 times_bf16(u32 pair, u32 factors) {
  u32 product;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(pair), "r"(factors));
  return product;
}

// d[16, 8] += a[16, 16] @ b[16, 8]
DEVICE void mma(float (&d)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
