// gemm.cu's product for one row of x, which is decoding at batch 1.
//
// No value is used twice, so there are no stages: each thread loads codes straight into its
// registers. A block takes ROWS rows of w, and its warps share K. Such small blocks start and end
// quickly, and the card spreads them over all SMs.
//
// The tensor cores take eight rows of x. Here those are eight stretches of the one row, so that a
// warp's loads lie side by side. Only the sums of a stretch with its own codes count.

#include "plan.h"  // The constants of plan.py.
#include "instructions.cuh"
#include "expand.cuh"
#include "product.cuh"

struct Arguments : Product {
  const u16* x;
};

// One warp's share of four rows of an FP8 weight. In each turn, a lane takes 16 values of every row.
struct Fp8Share {
  static constexpr u32 COLUMNS = 32 * 16, TURN = WARPS * COLUMNS;
  const char* codes;
  u32 k, lane, start;
  float sums[ROWS / 2][4] = {};

  Fp8Share(const Weight& w, u32 row, u32 k, u32 warp, u32 lane)
      : codes(w.codes + u64(row) * k), k(k), lane(lane), start(warp * COLUMNS) {}

  void prefetch() const {
    const u32 row = lane / 8, column = start + lane % 8 * 64;
    if (column < k) prefetch_line(codes + row * k + column);
  }

  void multiply(u32 first, const u16* x) {
    const u32 column = first + lane * 16;
    u32 words[ROWS][4] = {}, inputs[2][4] = {};
    if (column < k) {
#pragma unroll
      for (u32 row = 0; row < ROWS; ++row) load_once(words[row], codes + row * k + column);
      *reinterpret_cast<uint4*>(inputs[0]) = *reinterpret_cast<const uint4*>(x + column);
      *reinterpret_cast<uint4*>(inputs[1]) = *reinterpret_cast<const uint4*>(x + column + 8);
    }
#pragma unroll
    for (u32 row = 0; row < ROWS; row += 2)
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        u32 pairs[4];
#pragma unroll
        for (u32 j = 0; j < 4; ++j) pairs[j] = fp8_pair(words[row + j % 2][i], fp8_bytes(j / 2));
        mma(sums[row / 2], pairs, inputs[i / 2] + i % 2 * 2);
      }
  }

  // The sums that count are the diagonal, which lanes 0, 4, 9, 13, 18, 22, 27 and 31 hold.
  void store(float* totals) const {
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row) {
      float sum = lane / 4 % 2 ? sums[row / 2][row % 2 * 2 + 1] : sums[row / 2][row % 2 * 2];
      sum = add_lane(add_lane(add_lane(sum, 4), 9), 18);
      if (lane == 0) totals[row] = sum;
    }
  }
};

// One warp's share of 16 rows of an NVFP4 weight. In each turn, it takes DEPTH steps.
struct Nvfp4Share {
  static constexpr u32 APART = WARPS * STEP, TURN = DEPTH * APART;
  // A tile's bytes for each column, and half a piece's.
  static constexpr u64 PITCH = PIECE_BYTES / STEP, HALF = PIECE_BYTES / 2;
  const char *codes, *scales, *line;
  u32 k, lane, start;
  float sums[2][4] = {};

  Nvfp4Share(const Weight& w, u32 row, u32 k, u32 warp, u32 lane)
      : k(k), lane(lane), start(warp * STEP) {
    const char* tile = w.codes + u64(row / TILE) * ((k + STEP - 1) / STEP) * PIECE_BYTES;
    const u32 thread = row % TILE * 2 + lane;
    codes = tile + nvfp4_codes_at(thread), scales = tile + nvfp4_scales_at(thread);
    // Four neighbouring lanes cover their codes and scales in both halves.
    line = (lane % 4 < 2 ? codes : scales) + lane % 2 * HALF;
  }

  void prefetch() const {
#pragma unroll
    for (u32 i = 0; i < DEPTH; ++i)
      if (start + i * APART < k) prefetch_line(line + (start + i * APART) * PITCH);
  }

  void multiply(u32 first, const u16* x) {
    u32 words[DEPTH][2][4] = {}, factors[DEPTH][2][2] = {}, inputs[DEPTH][2] = {};
    const u32 column = first + lane / 4 * 16 + lane % 4 * 2;
#pragma unroll
    for (u32 i = 0; i < DEPTH; ++i)
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        const u64 at = first * PITCH + i * APART * PITCH + half * HALF;
        if (i == 0 || first + i * APART < k) load_once(words[i][half], codes + at);
        if (i == 0 || first + i * APART < k) load_once(factors[i][half], scales + at);
        if (column + i * APART < k)
          inputs[i][half] = *reinterpret_cast<const u32*>(x + column + i * APART + 8 * half);
      }
    __syncwarp();  // Or the compiler waits for the first load before it starts the last.
    // A step has eight stretches. Even and odd ones have sums of their own, so two share a mask.
#pragma unroll
    for (u32 i = 0; i < DEPTH; ++i)
#pragma unroll
      for (u32 stretch = 0; stretch < 8; ++stretch) {
        const bool is_own = lane / 8 == stretch / 2;
        const u32 masked[2] = {is_own ? inputs[i][0] : 0, is_own ? inputs[i][1] : 0};
        u32 pairs[4];
        nvfp4_pairs(pairs, words[i][stretch / 4], factors[i][stretch / 4], stretch % 4);
        mma(sums[stretch % 2], pairs, masked);
      }
  }

  void store(float* totals) const {
#pragma unroll
    for (u32 half = 0; half < 2; ++half) {
      const float sum = add_lane(add_lane(sums[0][2 * half] + sums[1][2 * half + 1], 1), 2);
      if (lane % 4 == 0) totals[8 * half + lane / 4] = sum * LEFT_TO_SCALE;
    }
  }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, 32 / WARPS)
    weight_only_gemv_hopper(const __grid_constant__ Arguments args) {
  __shared__ float totals[WARPS][ROWS];
  admit_next_kernel();
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  u32 row = blockIdx.x * ROWS;
  const u32 weight = args.locate<ROWS>(row);
  const Weight& w = args.weights[weight];
  SHARE share(w, row, args.k, warp, lane);
  // L2 follows the previous kernel's writes, so filling it early is right whatever that does.
  // Only the first blocks start early enough to gain from it.
  if (blockIdx.x < EARLY_BLOCKS) share.prefetch();
  wait_for_previous_kernel();

  // Read now, as at the end nothing would hide the wait for memory.
  const u32 own_row = row + threadIdx.x;
  const bool finishes = threadIdx.x < ROWS && own_row < w.n;
  const float scale = finishes ? w.scales[own_row * w.scale_stride] : 0;
  u32 bias[1] = {finishes && w.bias ? w.bias[own_row] : 0u};

  for (u32 first = share.start; first < args.k; first += share.TURN) share.multiply(first, args.x);
  share.store(totals[warp]);
  __syncthreads();
  if (!finishes) return;
  float total = 0;
#pragma unroll
  for (u32 i = 0; i < WARPS; ++i) total += totals[i][threadIdx.x];
  pin_integers(bias);  // Or the compiler widens it above, and waits there.
  total = total * scale + __uint_as_float(bias[0] << 16);
  args.outputs[weight][own_row] = pack_bf16(total, 0);
}
