// out[M, N] = x[M, K] @ w[N, K]ᵀ × scale + bias, for bf16 x and FP8 or NVFP4 w, on Hopper.
//
// With few rows of x, the time is that of reading w. A block takes 128 rows of w and TOKENS rows of
// x, and the SPLIT blocks of a cluster each take a part of K. One thread keeps a ring of stages
// filled through TMA, each with 128 bytes of every row. A warp expands 32 of those rows to bf16 in
// its registers, exactly, and PARTS warps share a stage's bytes. One launch takes up to three
// weights that share x, each with an output of its own.
//
// The weights stay in the order in which they were packed. A sum takes its terms in any order, so
// the values of x are shuffled to match instead.

#include "instructions.cuh"
#include "plan.h"

constexpr u32 ROWS = 128, LINE = 128, WARPS = 4 * PARTS, THREADS = 32 * (WARPS + 1);
// Of values in a word of w. A chunk is four words of a row.
constexpr u32 PAIRS = IS_FP4 ? 4 : 2, CHUNKS = LINE / 16 / PARTS, STEP = LINE / 2 * PAIRS;
constexpr u32 X_BOXES = STEP / 64, W_BYTES = ROWS * LINE, X_BYTES = X_BOXES * TOKENS * LINE;
// Block scales lie in tiles of 128 rows and 64 values.
constexpr u32 SCALE_TILE = 512, SCALE_BYTES = IS_FP4 ? X_BOXES * SCALE_TILE : 0;
constexpr u32 STAGE_BYTES = W_BYTES + X_BYTES + SCALE_BYTES;
// Of a token's sums, in floats. The padding spreads a warp's stores over all banks.
constexpr u32 PITCH = ROWS + 8;
static_assert(PARTS * TOKENS * PITCH * 4 <= STAGES * STAGE_BYTES);

struct Weight {
  const char* block_scales;
  const float* scales;
  const u16* bias;
  u32 n, scale_stride;
};

struct Arguments {
  TensorMap x, codes[3];
  Weight weights[3];
  u32 m, k;
  u16* outputs[3];
};

// What one block computes.
struct Share {
  u32 rank, token, weight = 0, row, first_step, steps;

  explicit Share(const Arguments& args) {
    const u32 tile = blockIdx.x / SPLIT, across = (args.m + TOKENS - 1) / TOKENS;
    const u32 all_steps = (args.k + STEP - 1) / STEP;
    rank = blockIdx.x % SPLIT, token = tile % across * TOKENS, row = tile / across * ROWS;
    first_step = rank * all_steps / SPLIT, steps = (rank + 1) * all_steps / SPLIT - first_step;
    for (; row >= args.weights[weight].n; ++weight)
      row -= (args.weights[weight].n + ROWS - 1) / ROWS * ROWS;
  }
};

DEVICE u32 w_at(u32 stage) { return shared_memory() + stage * STAGE_BYTES; }
DEVICE u32 x_at(u32 stage) { return w_at(stage) + W_BYTES; }
DEVICE u32 scales_at(u32 stage) { return x_at(stage) + X_BYTES; }
DEVICE u32 full(u32 stage) { return w_at(STAGES) + 16 * stage; }
DEVICE u32 empty(u32 stage) { return full(stage) + 8; }
DEVICE u32 scale_at(u32 row) { return full(STAGES) + 4 * row; }
DEVICE u32 bias_at(u32 row) { return scale_at(ROWS + row); }

// The sums take the place of the stages.
DEVICE u32 sum_at(u32 part, u32 token, u32 row) {
  return shared_memory() + ((part * TOKENS + token) * PITCH + row) * 4;
}

// TMA reads zeros beyond a matrix's edge. Below M rows of x, a stage holds what nobody stores.
DEVICE void produce(const Arguments& args, const Share& share) {
  const u32 tiles = (args.k + 63) / 64, x_bytes = X_BOXES * min(args.m, TOKENS) * LINE;
  const TensorMap& codes = args.codes[share.weight];
  const char* scales =
      args.weights[share.weight].block_scales + u64(share.row / ROWS) * tiles * SCALE_TILE;
  const u64 policy = args.m > TOKENS ? EVICT_NORMAL : EVICT_FIRST;
  // L2 follows the previous kernel's writes, so filling it early is right whatever that does.
  for (u32 done = 0; done < min(share.steps, AHEAD); ++done)
    tma_prefetch(codes, (share.first_step + done) * LINE, share.row, policy);
  wait_for_previous_kernel();
  for (u32 done = 0; done < share.steps; ++done) {
    const u32 stage = done % STAGES, step = share.first_step + done, box = step * X_BOXES;
    const u32 scale_bytes = IS_FP4 ? min(tiles - box, X_BOXES) * SCALE_TILE : 0;
    if (done >= STAGES) wait(empty(stage), (done / STAGES - 1) % 2);
    arrive_expecting(full(stage), W_BYTES + x_bytes + scale_bytes);
    tma_load<1>(w_at(stage), codes, step * LINE, share.row, full(stage), policy);
    if (IS_FP4) bulk_load(scales_at(stage), scales + box * SCALE_TILE, scale_bytes, full(stage));
#pragma unroll
    for (u32 i = 0; i < X_BOXES; ++i)
      tma_load<1>(x_at(stage) + i * TOKENS * LINE, args.x, (box + i) * 64, share.token, full(stage),
                  EVICT_NORMAL);
  }
}

// Two bf16 values of 2^exponent.
constexpr u32 power_of_two(u32 exponent) { return (127 + exponent) * 0x00800080u; }

// The bits of a small float, placed in a bf16, read as a fixed share of its value, subnormals
// included: 2^-120 for E4M3, and 2^-126 for E2M1. Pair i holds the values i and i + PAIRS.
DEVICE void expand(u32 (&pairs)[PAIRS], u32 word, u32 factors) {
#pragma unroll
  for (u32 i = 0; i < PAIRS; ++i) {
    u32 bits;
    if constexpr (IS_FP4) {
      // One product puts a copy of each code where its sign belongs, and one where the rest does.
      const u32 bytes = word >> i / 2 * 8;
      bits = (i % 2 ? (bytes & 0x000F000F) * 0x1040 : (bytes & 0x00F000F0) * 0x0104) & 0x81C081C0;
    } else {
      const u32 bytes = i ? word : word << 8;
      bits = bytes & 0x80008000 | bytes >> 4 & 0x07F007F0;
    }
    pairs[i] = times_bf16(bits, factors);
  }
}

// A lane's block scales for two chunks, times 2^118. With 2^126, the largest would overflow.
DEVICE u32 block_factors(u32 from, u32 lane) {
  u32 four[1];
  load_words(four, from);
  const u32 bits = __byte_perm(four[0], 0, lane & 2 ? 0x4341 : 0x4240) << 4 & 0x07F007F0;
  return times_bf16(times_bf16(bits, power_of_two(120)), power_of_two(118));
}
constexpr float LEFT_TO_SCALE = IS_FP4 ? 256 : 1;

// The token in column i of a product. Neighbouring lanes then read x from different banks.
DEVICE u32 token_of(u32 i) { return (i & 1) << 2 | i & 2 | i >> 2; }

using Sums = float[TOKENS / 8][2][4];

DEVICE void multiply(Sums& sums, u32 stage, u32 warp, u32 lane) {
  const u32 quarter = warp % 4, first_chunk = warp / 4 * CHUNKS;
  u32 factors[4];
  // Many sums leave no registers to look further ahead.
#pragma unroll(TOKENS > 32 ? 2 : CHUNKS)
  for (u32 done = 0; done < CHUNKS; ++done) {
    const u32 chunk = first_chunk + done, k = (chunk * 4 + lane % 4) * 2 * PAIRS;
    u32 words[4], w[4][PAIRS];
    load_rows(words, w_at(stage) + swizzle<LINE>((quarter * 32 + lane) * LINE + chunk * 16));
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const u32 place = chunk / 2 * SCALE_TILE + (8 * i + lane / 4) * 16 + quarter * 4;
      if (IS_FP4 && done % 2 == 0) factors[i] = block_factors(scales_at(stage) + place, lane);
      expand(w[i], words[i],
             IS_FP4 ? __byte_perm(factors[i], 0, done % 2 ? 0x3232 : 0x1010) : power_of_two(120));
    }
#pragma unroll
    for (u32 group = 0; group < TOKENS / 8; ++group) {
      const u32 line = k / 64 * TOKENS + 8 * group + token_of(lane / 4);
      u32 x[PAIRS];
      load_words(x, x_at(stage) + swizzle<LINE>(line * LINE + k % 64 * 2));
#pragma unroll
      for (u32 i = 0; i < PAIRS; i += 2) {
        const u32 even = __byte_perm(x[i / 2], x[(i + PAIRS) / 2], 0x5410);
        const u32 odd = __byte_perm(x[i / 2], x[(i + PAIRS) / 2], 0x7632);
        mma(sums[group][0], w[0][i], w[1][i], w[0][i + 1], w[1][i + 1], even, odd);
        mma(sums[group][1], w[2][i], w[3][i], w[2][i + 1], w[3][i + 1], even, odd);
      }
    }
  }
}

DEVICE void consume(const Weight& weight, const Share& share, u32 warp, u32 lane) {
  // Read now, as at the end nothing would hide the wait for memory.
  const u32 column = min(share.row + threadIdx.x % ROWS, weight.n - 1);
  wait_for_previous_kernel();
  const float scale = weight.scales[column * weight.scale_stride];
  const u32 bias = weight.bias ? weight.bias[column] : 0;
  Sums sums = {};
  for (u32 done = 0, stage = 0, parity = 0; done < share.steps; ++done) {
    wait(full(stage), parity);
    multiply(sums, stage, warp, lane);
    __syncwarp();
    if (lane == 0) arrive(empty(stage));
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
  if (threadIdx.x < ROWS) {
    store_float(scale_at(threadIdx.x), scale * LEFT_TO_SCALE);
    store_float(bias_at(threadIdx.x), __uint_as_float(bias << 16));
  }
  block_sync<32 * WARPS>();
#pragma unroll
  for (u32 group = 0; group < TOKENS / 8; ++group)
#pragma unroll
    for (u32 i = 0; i < 8; ++i) {
      const u32 token = 8 * group + token_of(lane % 4 * 2 + i % 2);
      const u32 row = warp % 4 * 32 + i / 2 * 8 + lane / 4;
      store_float(sum_at(warp / 4, token, row), sums[group][i / 4][i % 4]);
    }
}

// Each thread of the cluster adds up four neighbouring results at a time, in a fixed order.
DEVICE void finish(const Arguments& args, const Share& share) {
  const u32 items = min(args.m - share.token, TOKENS) * ROWS / 4, n = args.weights[share.weight].n;
  u16* out = args.outputs[share.weight] + u64(share.token) * n + share.row;
  for (u32 item = share.rank * THREADS + threadIdx.x; item < items; item += SPLIT * THREADS) {
    const u32 token = item * 4 / ROWS, row = item * 4 % ROWS;
    if (share.row + row >= n) continue;
    float scales[4] = {}, biases[4] = {}, total[4] = {};
    add_floats(scales, scale_at(row));
    add_floats(biases, bias_at(row));
#pragma unroll
    for (u32 i = 0; i < SPLIT * PARTS; ++i) {
      const float4 v = load_from_cluster(in_block(sum_at(i % PARTS, token, row), i / PARTS));
      total[0] += v.x, total[1] += v.y, total[2] += v.z, total[3] += v.w;
    }
#pragma unroll
    for (u32 i = 0; i < 4; ++i) total[i] = total[i] * scales[i] + biases[i];
    *reinterpret_cast<uint2*>(out + u64(token) * n + row) = {
        pack_bf16(total[0], total[1]), pack_bf16(total[2], total[3])};
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) __cluster_dims__(SPLIT, 1, 1)
    weight_only_gemm_hopper(const __grid_constant__ Arguments args) {
  // The shuffle shows the compiler that a warp's lanes agree.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const Share share(args);
  admit_next_kernel();
  if (warp == WARPS && lane == 0) {
    prefetch_map(args.codes[share.weight]);
    prefetch_map(args.x);
    for (u32 stage = 0; stage < STAGES; ++stage) {
      barrier_init(full(stage), 1);
      barrier_init(empty(stage), WARPS);
    }
    publish_barriers();
  }
  __syncthreads();
  if (warp < WARPS) consume(args.weights[share.weight], share, warp, lane);
  if (warp == WARPS && lane == 0) produce(args, share);
  __syncwarp();
  SPLIT > 1 ? cluster_sync() : __syncthreads();
  finish(args, share);
  // A block must outlive its neighbours' reads.
  if (SPLIT > 1) cluster_arrive(), cluster_wait();
}
