// What the GEMM's warps agree on: the arguments, shared memory, and which block computes what.
//
// The tensor cores multiply an operand A, in groups of 64 rows, by an operand B, in any multiple
// of 8. A is x and B is w, or with SWAP the other way round, which fits a small or ragged M better.

#include "tiling.h"  // The constants of tiling.py.
#include "ptx.cuh"

enum Scaling { TENSOR, ROW, BLOCK };

// The consumers take 16 rows of A per warp, in each of one or two layers.
constexpr u32 WARPS = 4 * GROUPS, LAYER = 16 * WARPS, LAYERS = TILE_A / LAYER;
constexpr u32 LAYER_SUMS = TILE_B / 2, SUMS = LAYERS * LAYER_SUMS;  // Per consumer thread.
constexpr u32 SHARING = SHARE_W * SHARE_X;
constexpr u32 TILE_M = SWAP ? TILE_B : TILE_A, TILE_N = SWAP ? TILE_A : TILE_B;
constexpr u32 A_BYTES = TILE_A * TILE_K, STAGE_BYTES = A_BYTES + TILE_B * TILE_K;

// Division by a number that the host knows, as a multiplication by ⌊(2³² − 1) / value⌋.
struct Divisor {
  u32 value, inverse;

  u32 quotient(u32 n) const {
    const u32 guess = __umulhi(n, inverse);
    return guess + (n - guess * value >= value);
  }
  u32 remainder(u32 n) const { return n - quotient(n) * value; }
};

struct Scales {
  const float* values;
  u32 row_stride, step_stride;

  const float* at(u32 row, u32 step = 0) const {
    return values + (row * row_stride + step * step_stride);
  }
};

struct Arguments {
  TensorMap x, w, out;
  // What the first load waits for fills one line of the constant cache.
  Divisor band_tiles, band_height, last_band_height;
  u32 tiles, across, last_band;  // Counting a cluster's tiles as one.
  u32 steps, run;  // Per block; and how many of them fast accumulation sums without promoting.
  u32 m, n, k, streams_w;
  Scales x_scales, w_scales;
  const u16* bias;
};

// ---- Shared memory: the stages, the outbox, the barriers, then the scales

extern __shared__ __align__(1024) char shared[];

constexpr u32 BARRIERS_AT = STAGES * STAGE_BYTES + OUTBOX_BYTES;

DEVICE u32 a_at(u32 stage) { return u32(__cvta_generic_to_shared(shared)) + stage * STAGE_BYTES; }
DEVICE u32 b_at(u32 stage) { return a_at(stage) + A_BYTES; }
DEVICE u32 x_at(u32 stage) { return SWAP ? b_at(stage) : a_at(stage); }
DEVICE u32 w_at(u32 stage) { return SWAP ? a_at(stage) : b_at(stage); }
DEVICE u32 outbox() { return a_at(STAGES); }
DEVICE u32 full(u32 stage) { return a_at(0) + BARRIERS_AT + 8 * stage; }
DEVICE u32 empty(u32 stage) { return full(STAGES + stage); }
DEVICE u32 edges_full() { return empty(STAGES); }
DEVICE u32 edges_empty() { return edges_full() + 8; }
DEVICE u32 delivered(u32 warp) { return edges_empty() + 8 + 8 * warp; }

// A place in the ring of stages. The parity flips with each lap.
struct Cursor {
  u32 stage = 0, parity = 0;

  u32 previous_stage() const { return (stage ? stage : STAGES) - 1; }
  void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// ---- Which block computes what

// A tile's first row and column of out.
struct Corner {
  u32 row, column;
};

DEVICE u32 rank() { return blockIdx.x % CLUSTER; }
DEVICE u32 first_tile() { return blockIdx.x / CLUSTER; }
DEVICE u32 next_tile(u32 tile) { return tile + gridDim.x / CLUSTER; }
DEVICE u32 first_step(const Arguments& args) { return rank() % SPLIT * args.steps; }
DEVICE u32 rank_down() { return rank() % SHARE_W; }
DEVICE u32 rank_across() { return rank() / SHARE_W % SHARE_X; }

// A small tile would wait for TMA to make up zeros, so at an edge it steps back over its neighbour,
// and both store the same bits there. With over two parts of K, their order would depend on the
// place in the tile. A large tile waits for the tensor cores, which spend less power on zeros.
constexpr bool STEPS_BACK = TILE_A * TILE_B <= 128 * 128 && SPLIT <= 2;

DEVICE Corner within_edges(const Arguments& args, Corner corner) {
  const u32 row = min(corner.row, max(args.m, TILE_M) - TILE_M);
  const u32 column = min(corner.column, max(args.n, TILE_N) - TILE_N);
  return {row, SCALING == BLOCK && column % GRANULE ? corner.column : column};
}

// Tiles snake through bands of rows, so that those in flight share their operands in L2.
DEVICE Corner locate(const Arguments& args, u32 tile) {
  const u32 band = args.band_tiles.quotient(tile), place = args.band_tiles.remainder(tile);
  const Divisor height = band == args.last_band ? args.last_band_height : args.band_height;
  const u32 down = band * args.band_height.value + height.remainder(place);
  const u32 along = height.quotient(place), across = band % 2 ? args.across - 1 - along : along;
  const Corner corner{(down * SHARE_W + rank_down()) * TILE_M,
                      (across * SHARE_X + rank_across()) * TILE_N};
  return STEPS_BACK ? within_edges(args, corner) : corner;
}
