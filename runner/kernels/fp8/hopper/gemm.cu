// out[M, N] = x[M, K] @ w[N, K]ᵀ × scale, from e4m3 to bf16, on Hopper.
//
// A block computes tiles of TILE_M × TILE_N, in steps of 128 along K. One thread, the producer,
// keeps a ring of stages in shared memory filled through TMA. Groups of four warps, the consumers,
// each multiply 64 of the tile's rows, and send the result out through TMA as well.
//
// The blocks of a cluster work in one of two ways. SHARING blocks take tiles one above the other,
// and each loads a slice of w for all. Or SPLIT blocks take one tile, and each sums a part of K.
//
// TMA reads zeros beyond a matrix's edge and writes nothing there, which handles ragged shapes.

#include "plan.h"  // The constants of plan.py.
#include "ptx.cuh"

constexpr u32 ceil_div(u32 a, u32 b) { return (a + b - 1) / b; }

constexpr u32 GROUPS = TILE_M / 64, WARPS = 4 * GROUPS;  // Of consumers.
constexpr u32 SUMS = TILE_N / 2;                         // Per consumer thread.
constexpr u32 X_BYTES = X_ROWS * TILE_K, STAGE_BYTES = X_BYTES + TILE_N * TILE_K;
constexpr u32 CHUNKS = TILE_N / CHUNK_N, CHUNK_BYTES = 16 * CHUNK_N * 2;
// Chunks that find no free slot wait in registers until the middle of the next tile, so that the
// tensor cores never wait for a store. Precise accumulation has no registers to spare for that.
constexpr u32 AT_ONCE = FAST && PERSISTENT ? SLOTS : CHUNKS;
constexpr u32 DOWN = ceil_div(M, TILE_M * SHARING), ACROSS = ceil_div(N, TILE_N);
constexpr u32 TILES = DOWN * ACROSS;  // Counting a cluster's tiles as one.
constexpr bool RELEASES = PERSISTENT || STEPS > STAGES || SHARING > 1;

struct Arguments {
  TensorMap x, w, out;
  const float* scale;
  u16* out_elements;
};

// ---- Shared memory: the stages, the outbox, then the barriers

extern __shared__ __align__(1024) char shared[];

DEVICE u32 x_at(u32 stage) { return u32(__cvta_generic_to_shared(shared)) + stage * STAGE_BYTES; }
DEVICE u32 w_at(u32 stage) { return x_at(stage) + X_BYTES; }
DEVICE u32 outbox() { return x_at(STAGES); }
DEVICE u32 full(u32 stage) { return outbox() + OUTBOX_BYTES + 8 * stage; }
DEVICE u32 empty(u32 stage) { return full(STAGES + stage); }
DEVICE u32 delivered() { return empty(STAGES); }

// A place in the ring of stages. The parity flips with each lap.
struct Cursor {
  u32 stage = 0, parity = 0;

  u32 previous_stage() const { return (stage ? stage : STAGES) - 1; }
  void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// ---- Which block computes what

struct Corner {
  u32 row, column;
};

DEVICE u32 rank() { return blockIdx.x % CLUSTER; }
DEVICE u32 first_tile() { return blockIdx.x / CLUSTER; }
DEVICE u32 next_tile(u32 tile) { return PERSISTENT ? tile + gridDim.x / CLUSTER : TILES; }

// Tiles snake through bands of rows, so that those in flight share their operands in L2.
DEVICE Corner locate(u32 tile) {
  constexpr u32 BAND = 16 / SHARING, HEIGHT = DOWN < BAND ? DOWN : BAND;
  constexpr u32 LAST_HEIGHT = (DOWN - 1) % HEIGHT + 1;
  const u32 band = tile / (HEIGHT * ACROSS), place = tile % (HEIGHT * ACROSS);
  const bool last = band == (DOWN - 1) / HEIGHT;
  const u32 down = band * HEIGHT + (last ? place % LAST_HEIGHT : place % HEIGHT);
  const u32 along = last ? place / LAST_HEIGHT : place / HEIGHT;
  const u32 across = band % 2 ? ACROSS - 1 - along : along;
  return {(down * SHARING + rank() % SHARING) * TILE_M, across * TILE_N};
}

// ---- The producer

DEVICE void set_up(const Arguments& args) {
  prefetch_map(args.w);
  prefetch_map(args.x);
  if (SPLIT == 1) prefetch_map(args.out);
#pragma unroll
  for (u32 stage = 0; stage < STAGES; ++stage) {
    barrier_init(full(stage), 1);
    if (RELEASES) barrier_init(empty(stage), WARPS * SHARING);
  }
  if (SPLIT > 1) barrier_init(delivered(), 1);
  publish_barriers();
}

DEVICE void produce(const Arguments& args) {
  const u32 slice = rank() % SHARING * (TILE_N / SHARING), first_step = rank() % SPLIT * STEPS;
  Cursor at;
  for (u32 tile = first_tile(); tile < TILES; tile = next_tile(tile)) {
    const Corner corner = locate(tile);
#pragma unroll 1
    for (u32 step = 0; step < STEPS; ++step, at.advance()) {
      const u32 k = (first_step + step) * TILE_K;
      if (PERSISTENT || STEPS > STAGES) wait(empty(at.stage), at.parity ^ 1);
      arrive_expecting(full(at.stage), STAGE_BYTES);
      tma_load<SHARING>(w_at(at.stage) + slice * TILE_K, args.w, k, corner.column + slice,
                        full(at.stage), STREAM_W ? EVICT_FIRST : EVICT_NORMAL);
      tma_load<1>(x_at(at.stage), args.x, k, corner.row, full(at.stage), EVICT_NORMAL);
    }
  }
  // A block must outlive its neighbours' last arrivals at its barriers.
  if (SHARING > 1)
#pragma unroll 1
    for (u32 i = 0; i < STAGES; ++i, at.advance()) wait(empty(at.stage), at.parity ^ 1);
}

// ---- The consumers

// d[64, n] = a[64, 32] @ b[n, 32]ᵀ + (accumulate ? d : 0). PTX names each register of d, so
// plan.py spells out the instruction and its outputs.
DEVICE void wgmma(float* d, u64 a, u64 b, bool accumulate) {
  asm volatile(WGMMA : WGMMA_OUTPUTS(d) : "l"(a), "l"(b), "r"(u32(accumulate)));
}

struct Consumer {
  const Arguments& args;
  const u32 warp, lane;
  Cursor at;
  // Of each 8 columns, a thread holds two neighbours in row lane / 4 and the two 8 rows below.
  float sums[SUMS];
  u32 packed[SUMS / 2];

  void run() {
    const float scale = __ldg(args.scale);
    u32 previous = TILES;
    for (u32 tile = first_tile(); tile < TILES; previous = tile, tile = next_tile(tile)) {
#pragma unroll
      for (float& sum : sums) sum = 0;
      FAST ? sum_fast(previous) : sum_precise();
      if (SPLIT > 1) return reduce_and_store(locate(tile), scale);
#pragma unroll
      for (u32 i = 0; i < SUMS / 2; ++i)
        packed[i] = pack_bf16(sums[2 * i] * scale, sums[2 * i + 1] * scale);
      store<0, AT_ONCE>(locate(tile));
    }
    store<AT_ONCE, CHUNKS>(locate(previous));
    tma_store_wait<0>();
  }

  // Starts one step for WGMMA_N columns. With fewer than 64 rows of x in a stage, the tensor cores
  // read on into other data, which reaches only rows that are never stored.
  void start_step(float* into, u32 column, bool accumulate) const {
    const u64 x = describe(x_at(at.stage) + (GROUPS > 1 ? warp / 4 * 64 * TILE_K : 0));
    const u64 w = describe(w_at(at.stage) + column * TILE_K);
    wgmma_begin();
#pragma unroll
    for (u32 k = 0; k < TILE_K; k += 32) wgmma(into, x + k / 16, w + k / 16, accumulate || k > 0);
    wgmma_commit();
  }

  // The tensor cores sum RUN steps on their own. One step stays in flight while the next is issued.
  void sum_fast(u32 previous_tile) {
#pragma unroll 1
    for (u32 done = 0; done < STEPS; done += RUN) {
      float partial[SUMS];
#pragma unroll 1
      for (u32 step = 0; step < min(RUN, STEPS - done); ++step, at.advance()) {
        wait(full(at.stage), at.parity);
        start_step(partial, 0, step > 0);
        wgmma_wait<1>();
        if (step > 0) release(at.previous_stage());
        if (done + step == STEPS / 2 && previous_tile < TILES)
          store<AT_ONCE, CHUNKS>(locate(previous_tile));
      }
      wgmma_wait<0>();
      pin(partial);
      release(at.previous_stage());
#pragma unroll
      for (u32 i = 0; i < SUMS; ++i) sums[i] = RUN < STEPS ? sums[i] + partial[i] : partial[i];
    }
  }

  // The tensor cores sum with fewer bits than fp32 has, so each step's sum is promoted: added to
  // the total outside them. While one group promotes, the other has the tensor cores.
  void sum_precise() {
#pragma unroll 1
    for (u32 step = 0; step < STEPS; ++step, at.advance()) {
      wait(full(at.stage), at.parity);
#pragma unroll
      for (u32 column = 0; column < TILE_N; column += WGMMA_N) {
        float partial[WGMMA_N / 2];
        start_step(partial, column, false);
        wgmma_wait<0>();
        pin(partial);
        if (column + WGMMA_N == TILE_N) release(at.stage);
#pragma unroll
        for (u32 i = 0; i < WGMMA_N / 2; ++i) sums[column / 2 + i] += partial[i];
        pin(sums);
      }
    }
  }

  // Tells each producer that writes to this stage that this warp is done with it.
  void release(u32 stage) const {
    if (!RELEASES || lane >= SHARING) return;
    SHARING > 1 ? arrive_remote(in_block(empty(stage), lane)) : arrive(empty(stage));
  }

  // Each warp sends its 16 rows through its own slots of the outbox, CHUNK_N columns at a time.
  template <u32 FROM, u32 TO> void store(Corner corner) const {
    const u32 place = swizzle<CHUNK_N * 2>(lane % 16 * CHUNK_N * 2 + lane / 16 * 16);
#pragma unroll
    for (u32 chunk = FROM; chunk != TO; ++chunk) {
      const u32 slot = outbox() + (warp * SLOTS + chunk % SLOTS) * CHUNK_BYTES;
      if (PERSISTENT || chunk >= SLOTS) {
        tma_store_wait<SLOTS - 1>();
        __syncwarp();
      }
#pragma unroll
      for (u32 i = 0; i < CHUNK_N / 16; ++i)
        store_matrix(slot + (place ^ i * 32), packed + chunk * CHUNK_N / 4 + 4 * i);
      publish_to_tma();
      __syncwarp();
      if (elect_one())
        tma_store(args.out, corner.column + chunk * CHUNK_N, corner.row + warp * 16, slot);
    }
  }

  // The blocks that split K each collect a share of the tile's columns in their outbox, add the
  // parts in a fixed order and store them.
  void reduce_and_store(Corner corner, float scale) const {
    constexpr u32 SHARE = TILE_N / 8 / SPLIT, SENDERS = ceil_div(X_ROWS, 16) * 32;
    const auto cell = [](u32 sender, u32 i) {
      return outbox() + ((sender * SHARE + i) * SENDERS + threadIdx.x) * 16;
    };
    cluster_wait();
    if (threadIdx.x >= SENDERS) return;
    if (threadIdx.x == 0) arrive_expecting(delivered(), SENDERS * SUMS * 4);
#pragma unroll
    for (u32 i = 0; i < TILE_N / 8; ++i)
      send(in_block(cell(rank(), i % SHARE), i / SHARE), sums + 4 * i,
           in_block(delivered(), i / SHARE));
    wait_for_cluster(delivered());

    const u32 row = corner.row + warp * 16 + lane / 4;
#pragma unroll
    for (u32 i = 0; i < SHARE; ++i) {
      float total[4] = {};
#pragma unroll
      for (u32 sender = 0; sender < SPLIT; ++sender) add_floats(total, cell(sender, i));
      const u32 column = corner.column + (rank() * SHARE + i) * 8 + lane % 4 * 2;
#pragma unroll
      for (u32 half = 0; half < 2; ++half)
        if (row + 8 * half < M && column < N)
          *reinterpret_cast<u32*>(args.out_elements + u64(row + 8 * half) * N + column) =
              pack_bf16(total[2 * half] * scale, total[2 * half + 1] * scale);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        fp8_gemm_hopper(const __grid_constant__ Arguments args) {
  // For large tiles the producer has a whole group of warps, which gives its registers away.
  constexpr bool DONOR = THREADS == 32 * (WARPS + 4);
  // The shuffle shows the compiler that a warp's lanes agree.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  __builtin_assume(first_tile() < TILES);

  // Nobody may use a barrier before it is set up. Blocks that split K meet only at the end, so
  // they put off waiting for each other.
  if (warp >= WARPS) {
    const bool producer = (!DONOR || warp == WARPS) && elect_one();
    if (producer) set_up(args);
    __syncwarp();
    if (CLUSTER > 1) cluster_arrive();
    SHARING > 1 ? cluster_wait() : block_arrive<THREADS>();
    if constexpr (DONOR) shrink_registers<24>();
    if (producer) produce(args);
  } else {
    if (CLUSTER > 1) cluster_arrive();
    SHARING > 1 ? cluster_wait() : block_sync<THREADS>();
    if constexpr (DONOR) grow_registers<240>();
    Consumer consumer{args, warp, threadIdx.x % 32};
    consumer.run();
  }
}
