// The instructions that attention needs beyond those of ptx.cuh, which must be included first.

// ---- Arithmetic

DEVICE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Unlike fmaxf, it keeps a NaN.
DEVICE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

DEVICE float unpack_bf16(u32 pair, u32 which) {
  return __uint_as_float(which ? pair & 0xffff0000 : pair << 16);
}

// Negative values become zero.
DEVICE u32 pack_positive_fp16(float first, float second) {
  u32 pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

DEVICE u32 pack_e4m3(float a, float b, float c, float d) {
  u32 bytes;
  asm("{ .reg .b16 low, high;\n"
      "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "mov.b32 %0, {low, high}; }" : "=r"(bytes) : "f"(a), "f"(b), "f"(c), "f"(d));
  return bytes;
}

// ---- Memory

DEVICE void load_4_floats(const float* from, float* to) {
  asm volatile("ld.global.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3]) : "l"(from) : "memory");
}

DEVICE float load_float(u32 from) {
  float value;
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"(from) : "memory");
  return value;
}

DEVICE void store_16_bytes(u32 to, uint4 v) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
               ::"r"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}

// Brings the 128 bytes around an address into L2.
// Two groups of four warps meet at a numbered barrier: one waits there, and the other passes by.
DEVICE void wait_for_group(u32 barrier) {
  asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory");
}

DEVICE void signal_group(u32 barrier) {
  asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory");
}

// ---- Tensor cores. PTX names each register of a result, so plan.py spells out the instructions.

// As `describe`, for swizzled rows of 64 or 128 bytes.
template <u32 ROW_BYTES> DEVICE u64 describe_rows(u32 address) {
  return u64(128 / ROW_BYTES) << 62 | u64(8 * ROW_BYTES >> 4) << 32 | address % (1 << 18) >> 4;
}

// d[64, TILE] (+)= a[64, 32] @ b[TILE, 32]ᵀ, in int8.
template <bool ADD> DEVICE void wgmma_int8(int* d, u64 a, u64 b) {
  if constexpr (ADD)
    asm volatile(WGMMA_INT8 : INT8_OUTPUTS("+r", d) : "l"(a), "l"(b), "n"(1));
  else
    asm volatile(WGMMA_INT8 : INT8_OUTPUTS("=r", d) : "l"(a), "l"(b), "n"(0));
}

// d[64, WIDTH + 8] (+)= a[64, 32] @ b[WIDTH + 8, 32]ᵀ, in e4m3, with a in registers.
template <bool ADD> DEVICE void wgmma_e4m3(float* d, const u32* a, u64 b) {
  if constexpr (ADD)
    asm volatile(WGMMA_E4M3 : E4M3_OUTPUTS("+f", d)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(1));
  else
    asm volatile(WGMMA_E4M3 : E4M3_OUTPUTS("=f", d)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(0));
}
