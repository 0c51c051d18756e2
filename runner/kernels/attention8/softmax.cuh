// One thread's share of a running softmax over tiles of keys, and of its product with the values.
//
// Of each 8 columns of a product, a thread holds two neighbours in row lane / 4 and the two 8 rows
// below. So element i lies in its row i / 2 % 2, and in column i / 4 * 8 + lane % 4 * 2 + i % 2.
//
// No exponential is computed per score. An e4m3 number's bits, read as an integer, grow by 8 with
// each doubling and nearly evenly in between, so 8 log2(weight), rounded, is the weight's code.
// That errs by 3.1% (rms) where exact rounding errs by 2.7%. The sum is of the same codes, so
// what they err by in common cancels.

constexpr u32 SCORES = TILE / 2, OUTPUTS = WIDTH / 2, PRODUCTS = OUTPUTS + 4;

// Logits count in these steps, fp16's smallest, so that rounding to fp16 gives the code as bits.
constexpr float STEP = 0x1p-24f, DOUBLING = 8 * STEP;
// A row's largest weight in each tile becomes 448, e4m3's largest number.
constexpr float TOP_CODE = 126 * STEP;
// The totals are rescaled only when a weight outgrows them by this much, which is rare.
constexpr float HEADROOM = 16 * DOUBLING;
constexpr float LOWEST = -1e30f, LOG2_E = 1.44269504f;

DEVICE u32 row_of(u32 i) { return i / 2 % 2; }

struct Softmax {
  float totals[OUTPUTS] = {}, sums[2] = {};
  float base[2] = {LOWEST, LOWEST};  // The logit that the totals are relative to.
  float top[2];                      // The same for the tile that was last encoded.

  // Turns scores × factor into pairs of codes. If MASKED, a row sees only `visible` of the keys.
  template <bool MASKED>
  void encode(const int (&scores)[SCORES], const float (&factor)[2], const int (&visible)[2],
              u32 (&codes)[SCORES / 2]) {
    const auto hidden = [&](u32 i) {
      return MASKED && int(i / 4 * 8 + i % 2) >= visible[row_of(i)] - int(threadIdx.x % 4 * 2);
    };
    constexpr int NONE = -(1 << 30);
    int best[2] = {NONE, NONE};
#pragma unroll
    for (u32 i = 0; i < SCORES; i += 2)
      best[row_of(i)] = __vimax3_s32(best[row_of(i)], hidden(i) ? NONE : scores[i],
                                     hidden(i + 1) ? NONE : scores[i + 1]);
    float offset[2];
#pragma unroll
    for (u32 row = 0; row < 2; ++row) {
      best[row] = max(best[row], __shfl_xor_sync(~0u, best[row], 1));
      best[row] = max(best[row], __shfl_xor_sync(~0u, best[row], 2));
      // Rounded so that no code exceeds the top one: the next is NaN.
      top[row] = MASKED && best[row] == NONE ? LOWEST : __fmul_ru(best[row], factor[row]);
      offset[row] = __fsub_rd(TOP_CODE, top[row]);
    }
    const auto code = [&](u32 i) {
      return hidden(i) ? 0 : fmaf(scores[i], factor[row_of(i)], offset[row_of(i)]);
    };
#pragma unroll
    for (u32 i = 0; i < SCORES; i += 2) codes[i / 2] = pack_positive_fp16(code(i), code(i + 1));
  }

  // Adds a tile's weights @ [values, ones], whose weights were relative to `tile_top`. The tensor
  // cores keep too few bits to sum e4m3 over a long sequence themselves.
  void add(const float (&products)[PRODUCTS], const float (&tile_top)[2], float value_scale) {
    float weight[2];
#pragma unroll
    for (u32 row = 0; row < 2; ++row) {
      weight[row] = power_of_two((tile_top[row] - base[row]) * (1 / DOUBLING));
      sums[row] += weight[row] * products[OUTPUTS + 2 * row];
      weight[row] *= value_scale;
    }
#pragma unroll
    for (u32 i = 0; i < OUTPUTS; ++i) totals[i] += weight[row_of(i)] * products[i];
  }

  // It must precede `add`.
  void make_room(const float (&tile_top)[2]) {
    if (__all_sync(~0u, tile_top[0] - base[0] <= HEADROOM && tile_top[1] - base[1] <= HEADROOM))
      return;
    float shrink[2];
#pragma unroll
    for (u32 row = 0; row < 2; ++row) {
      const float raised = fmaxf(base[row], tile_top[row]);
      shrink[row] = power_of_two((base[row] - raised) * (1 / DOUBLING));
      base[row] = raised;
      sums[row] *= shrink[row];
    }
#pragma unroll
    for (u32 i = 0; i < OUTPUTS; ++i) totals[i] *= shrink[row_of(i)];
  }

  // quantize.cu orders the channels so that a thread ends up with eight neighbours of each 32.
  void store(u32 row, u16* to) const {
    const float inverse = __fdividef(1, sums[row]);
#pragma unroll
    for (u32 part = 0; part < WIDTH / 32; ++part) {
      const auto pair = [&](u32 i) {
        const float* total = totals + 16 * part + 4 * i + 2 * row;
        return pack_bf16(total[0] * inverse, total[1] * inverse);
      };
      reinterpret_cast<uint4*>(to)[4 * part + threadIdx.x % 4] = {pair(0), pair(1), pair(2),
                                                                  pair(3)};
    }
  }
};

// The tensor cores take four neighbouring columns from a thread, which holds two and two.
// quantize.cu orders the values' tokens to match, so that no weight has to change threads.
DEVICE void pack_weights(const u32 (&codes)[SCORES / 2], u32 (&weights)[SCORES / 4]) {
#pragma unroll
  for (u32 i = 0; i < SCORES / 4; ++i)
    weights[i] = __byte_perm(codes[i / 2 * 4 + i % 2], codes[i / 2 * 4 + i % 2 + 2], 0x6420);
}
