// out[M, N] = x[M, K] @ w[N, K]ᵀ × scale + bias, for bf16 x and FP8 or NVFP4 w, on Hopper.
//
// With few rows of x, the time is that of reading w. One thread keeps a ring of stages filled
// through TMA. A group of four warps expands a piece of w, 64 rows of 128 values, to bf16 in its
// registers, and hands it to the tensor cores, which read x from the stage.
//
// A block takes TILES × 64 rows of w and TOKENS rows of x. PARTS groups share each tile's K, and so
// do the SPLIT blocks of a cluster. One launch takes up to three weights that share x.

#include "plan.h"  // The constants of plan.py.
#include "instructions.cuh"
#include "expand.cuh"
#include "product.cuh"

constexpr u32 ROWS = TILES * TILE, GROUPS = TILES * PARTS, THREADS = 128 * GROUPS + 32;
// A step is 128 values of K, which are two boxes of x.
constexpr u32 BOX_BYTES = TOKENS * LINE, STEPS = PARTS * DEPTH;
// The pieces that a group asks L2 for before anything else. More would delay x.
constexpr u32 AHEAD = 2;
// Of a token's sums, in floats. The padding spreads a warp's stores over all banks.
constexpr u32 PITCH = ROWS + 4;

struct Arguments : Product {
  TensorMap x, fp8_codes[3];
};

// What one block computes.
struct Share {
  u32 rank, token, weight, row, all_steps, first_step, end_step;

  explicit Share(const Arguments& args) {
    const u32 place = blockIdx.x / SPLIT, across = (args.m + TOKENS - 1) / TOKENS;
    rank = blockIdx.x % SPLIT, token = place % across * TOKENS, row = place / across * ROWS;
    all_steps = (args.k + STEP - 1) / STEP;
    first_step = rank * all_steps / SPLIT, end_step = (rank + 1) * all_steps / SPLIT;
    weight = args.locate<ROWS>(row);
  }

  const char* nvfp4_piece(const Weight& w, u32 tile, u32 step) const {
    return w.codes + (u64(row / TILE + tile) * all_steps + step) * PIECE_BYTES;
  }
};

// ---- Shared memory: each row's scale and bias, the barriers, then the stages or the sums

DEVICE u32 scale_at(u32 row) { return shared_memory() + 4 * row; }
DEVICE u32 bias_at(u32 row) { return scale_at(ROWS + row); }
DEVICE u32 sum_at(u32 part, u32 token, u32 row) {
  return shared_memory() + HEAD_BYTES + ((part * TOKENS + token) * PITCH + row) * 4;
}

// A place in the ring. The parity flips with each lap.
struct Cursor {
  u32 stage = 0, parity = 0;

  u32 full() const { return bias_at(ROWS) + 16 * stage; }
  u32 empty() const { return full() + 8; }
  u32 box(u32 i) const { return shared_memory() + HEAD_BYTES + stage * STAGE_BYTES + i * BOX_BYTES; }
  u32 piece(u32 tile, u32 step) const { return box(2 * STEPS) + (tile * STEPS + step) * PIECE_BYTES; }
  void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// TMA reads zeros beyond a matrix's edge. Past M and N, a stage holds what nobody stores.
DEVICE void produce(const Arguments& args, const Share& share) {
  const Weight& w = args.weights[share.weight];
  const u32 tiles = min(TILES, (w.n - share.row + TILE - 1) / TILE);
  const u32 step_bytes = tiles * PIECE_BYTES + 2 * min(args.m, TOKENS) * LINE;
  const u64 policy = args.m > TOKENS ? EVICT_NORMAL : EVICT_FIRST;
  Cursor at;
  wait_for_previous_kernel();
  for (u32 first = share.first_step; first < share.end_step; first += STEPS, at.advance()) {
    const u32 steps = min(STEPS, share.end_step - first);
    wait(at.empty(), at.parity ^ 1);
    arrive_expecting(at.full(), steps * step_bytes);
#pragma unroll
    for (u32 tile = 0; tile < TILES; ++tile) {
      if (IS_FP4 && tile < tiles)
        bulk_load(at.piece(tile, 0), share.nvfp4_piece(w, tile, first), steps * PIECE_BYTES,
                  at.full(), policy);
#pragma unroll
      for (u32 step = 0; step < STEPS; ++step)
        if (!IS_FP4 && tile < tiles && step < steps)
          tma_load<1>(at.piece(tile, step), args.fp8_codes[share.weight], (first + step) * STEP,
                      share.row + tile * TILE, at.full(), policy);
    }
#pragma unroll
    for (u32 i = 0; i < 2 * STEPS; ++i)
      if (i < 2 * steps)
        tma_load<1>(at.box(i), args.x, first * STEP + i * 64, share.token, at.full(), EVICT_NORMAL);
  }
}

using Sums = float[TOKENS / 2];

// d[64, TOKENS] += a[64, 16] @ b[TOKENS, 16]ᵀ
DEVICE void wgmma(float* d, const u32* a, u64 b) {
  asm volatile(WGMMA : WGMMA_OUTPUTS(d) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// Half a piece is expanded while the tensor cores work on the other.
DEVICE void multiply(Sums& sums, const Expander& expander, u32 piece, u32 box) {
  u32 values[2][16];
#pragma unroll
  for (u32 half = 0; half < 2; ++half) {
    expander.expand(values[half], piece, half);
    pin_integers(values[half]);
    wgmma_begin();
#pragma unroll
    for (u32 i = 0; i < 4; ++i)
      wgmma(sums, values[half] + 4 * i, describe(box) + half * BOX_BYTES / 16 + 2 * i);
    wgmma_commit();
  }
  wgmma_wait<0>();
  pin(sums);
}

// L2 follows the previous kernel's writes, so filling it early is right whatever that does.
DEVICE void prefetch(const Arguments& args, const Share& share, u32 tile, u32 part, u32 thread) {
  const Weight& w = args.weights[share.weight];
  const u32 row = share.row + tile * TILE + (IS_FP4 ? 0 : thread / 2);
#pragma unroll
  for (u32 i = 0; i < AHEAD; ++i) {
    const u32 step = share.first_step + i * PARTS + part, column = step * STEP + thread % 2 * 64;
    if (row >= w.n || step >= share.end_step) return;
    if (IS_FP4 && thread < PIECE_BYTES / 64) prefetch_line(share.nvfp4_piece(w, tile, step) + thread * 64);
    if (!IS_FP4 && column < args.k) prefetch_line(w.codes + u64(row) * args.k + column);
  }
}

DEVICE void consume(const Arguments& args, const Share& share, u32 group) {
  const Weight& w = args.weights[share.weight];
  const u32 tile = group % TILES, part = group / TILES, thread = threadIdx.x % 128;
  const Expander expander(thread);
  wait_for_previous_kernel();
  // Read now, as at the end nothing would hide the wait for memory.
  const u32 column = min(share.row + threadIdx.x % ROWS, w.n - 1);
  const float scale = w.scales[column * w.scale_stride];
  const u32 bias = w.bias ? w.bias[column] : 0;

  Sums sums = {};
  Cursor at;
  for (u32 first = share.first_step; first < share.end_step; first += STEPS, at.advance()) {
    wait(at.full(), at.parity);
#pragma unroll
    for (u32 i = 0; i < DEPTH; ++i) {
      const u32 step = i * PARTS + part;
      if (first + step < share.end_step)
        multiply(sums, expander, at.piece(tile, step), at.box(2 * step));
    }
    arrive_for_warp(at.empty(), thread % 32);
  }

  if (threadIdx.x < ROWS) {
    store_float(scale_at(threadIdx.x), scale * LEFT_TO_SCALE);
    store_float(bias_at(threadIdx.x), __uint_as_float(bias << 16));
  }
  block_sync<128 * GROUPS>();
  const u32 row = tile * TILE + thread / 32 * 16 + thread % 32 / 4;
#pragma unroll
  for (u32 i = 0; i < TOKENS / 2; ++i)
    store_float(sum_at(part, i / 4 * 8 + thread % 4 * 2 + i % 2, row + i / 2 % 2 * 8), sums[i]);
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
      const u32 from = sum_at(i % PARTS, token, row);
      SPLIT > 1 ? add_from_cluster(total, in_block(from, i / PARTS)) : add_floats(total, from);
    }
#pragma unroll
    for (u32 i = 0; i < 4; ++i) total[i] = total[i] * scales[i] + biases[i];
    *reinterpret_cast<uint2*>(out + u64(token) * n + row) = {pack_bf16(total[0], total[1]),
                                                             pack_bf16(total[2], total[3])};
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTER
    weight_only_gemm_hopper(const __grid_constant__ Arguments args) {
  // The shuffle shows the compiler that a warp's lanes agree.
  const u32 group = __shfl_sync(~0u, threadIdx.x / 128, 0), lane = threadIdx.x % 32;
  const Share share(args);
  admit_next_kernel();
  if (group == GROUPS) {
    if (lane == 0 && !IS_FP4) prefetch_map(args.fp8_codes[share.weight]);
    if (lane == 0) prefetch_map(args.x);
    if (lane < STAGES) {
      barrier_init(Cursor{lane}.full(), 1);
      barrier_init(Cursor{lane}.empty(), 4 * GROUPS * ARRIVING_LANES);
    }
    publish_barriers();
    __syncwarp();
    block_arrive<THREADS>();
    if (elect_one()) produce(args, share);
  } else {
    prefetch(args, share, group % TILES, group / TILES, threadIdx.x % 128);
    block_sync<THREADS>();
    consume(args, share, group);
  }
  __syncwarp();
  SPLIT > 1 ? cluster_sync() : __syncthreads();
  finish(args, share);
  // A block must outlive its neighbours' reads.
  if (SPLIT > 1) cluster_arrive(), cluster_wait();
}
