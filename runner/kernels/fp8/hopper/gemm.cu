// out[M, N] = x[M, K] @ w[N, K]ᵀ, scaled and with a bias, from e4m3 to bf16, on Hopper.
//
// A block computes tiles of TILE_A × TILE_B, in steps of 128 along K. One thread, the producer,
// keeps a ring of stages in shared memory filled through TMA. Groups of four warps, the consumers,
// multiply 64 rows of A at a time, and send the result out through TMA as well.
//
// The blocks of a cluster work in one of two ways. They take neighbouring tiles, SHARE_W down and
// SHARE_X across, and each loads a slice of what it shares for all. Or SPLIT blocks take one tile,
// and each sums a part of K.
//
// TMA reads zeros beyond a matrix's edge and writes nothing there, which handles ragged shapes.
// Such reads are slow, so no more than M rows of x are loaded. What a stage holds below them only
// reaches rows that are never stored. The shape is an argument, so one compiled kernel serves all.

#include "layout.cuh"
#include "scales.cuh"

// ---- The producer

DEVICE void set_up(const Arguments& args) {
  prefetch_map(args.w);
  prefetch_map(args.x);
  prefetch_map(args.out);
#pragma unroll
  for (u32 stage = 0; stage < STAGES; ++stage) {
    barrier_init(full(stage), SCALING == BLOCK ? 1 + ARRIVING_LANES : 1);
    barrier_init(empty(stage), WARPS * (SHARING - 1 + ARRIVING_LANES));
  }
  if (HAS_EDGES) barrier_init(edges_full(), ARRIVING_LANES);
  if (HAS_EDGES) barrier_init(edges_empty(), WARPS * ARRIVING_LANES);
#pragma unroll
  for (u32 warp = 0; SPLIT > 1 && warp < WARPS; ++warp) barrier_init(delivered(warp), 1);
  publish_barriers();
}

DEVICE void produce(const Arguments& args, Corner corner) {
  // Slices are whole groups of 8 rows, so those of x may overlap.
  const u32 x_slice = rank_across() * (TILE_M - X_BOX), w_slice = rank_down() * (TILE_N / SHARE_W);
  const u16 x_mask = (1 | 1 << SHARE_W) << rank_down(), w_mask = 3 << rank_across() * SHARE_W;
  const u64 w_policy = args.streams_w ? EVICT_FIRST : EVICT_NORMAL;
  const u32 x_rows = SHARE_X > 1 ? SHARE_X * X_BOX : min(args.m, X_BOX);  // As `Plan.x_box`.
  Cursor at;
  for (u32 tile = first_tile(); tile < args.tiles; corner = locate(args, tile = next_tile(tile)))
#pragma unroll 1
    for (u32 step = 0; step < args.steps; ++step, at.advance()) {
      const u32 k = (first_step(args) + step) * TILE_K, landed = full(at.stage);
      if (step >= STAGES || tile != first_tile()) wait(empty(at.stage), at.parity ^ 1);
      arrive_expecting(landed, (x_rows + TILE_N) * TILE_K);
      tma_load<SHARE_W>(w_at(at.stage) + w_slice * TILE_K, args.w, k, corner.column + w_slice,
                        landed, w_policy, w_mask);
      tma_load<SHARE_X>(x_at(at.stage) + x_slice * TILE_K, args.x, k, corner.row + x_slice,
                        landed, EVICT_NORMAL, x_mask);
    }
  // A block must outlive its neighbours' last arrivals at its barriers.
  if (SHARING > 1)
#pragma unroll 1
    for (u32 i = 0; i < STAGES; ++i, at.advance()) wait(empty(at.stage), at.parity ^ 1);
}

// ---- The consumers

// d[64, n] = a[64, 32] @ b[n, 32]ᵀ + (accumulate ? d : 0). PTX names each register of d, so
// tiling.py spells out the instruction and its outputs.
DEVICE void wgmma(float* d, u64 a, u64 b, bool accumulate) {
  asm volatile(WGMMA : WGMMA_OUTPUTS(d) : "l"(a), "l"(b), "r"(u32(accumulate)));
}

// Precise accumulation goes through a step in parts, if registers can't hold its sums twice.
constexpr u32 PART_SUMS = WGMMA_B / 2;
// A result leaves in chunks of CHUNK_B rows of B, each through a slot of the outbox. A layer's
// last chunk may overlap the one before.
constexpr u32 LAYER_CHUNKS = CHUNKS / LAYERS, CHUNK_BYTES = TEAM * 16 * CHUNK_B * 2;
// With DEFERS, chunks that find no free slot wait in registers until the middle of the next tile,
// so that the tensor cores never wait for a store.
constexpr u32 AT_ONCE = DEFERS ? SLOTS : CHUNKS;

struct Consumer {
  const Arguments& args;
  const u32 warp, lane;
  Cursor at;
  float sums[SUMS];
  u32 packed[SUMS / 2];
  // Of the result in `packed`.
  Corner corner;

  Fragment fragment() const { return {warp * 16 + lane / 4, lane % 4 * 2}; }

  void run(Corner next) {
    const float scale = tensor_scale(args);
    for (u32 tile = first_tile(), lap = 0;; next = locate(args, tile), ++lap) {
      FAST ? sum_fast(DEFERS && lap) : sum_precise();
      if (SPLIT > 1 && !collect()) return;
      if (HAS_EDGES) wait(edges_full(), lap % 2);
#pragma unroll
      for (u32 i = 0; i < SUMS; i += 2)
        packed[i / 2] = pack_bf16(finished(sums[i], i, fragment(), scale),
                                  finished(sums[i + 1], i + 1, fragment(), scale));
      if (HAS_EDGES) arrive_for_warp(edges_empty(), lane);
      corner = next;
      store<0, AT_ONCE>();
      if (SPLIT > 1 || (tile = next_tile(tile)) >= args.tiles) break;
    }
    store<AT_ONCE, CHUNKS>();
    tma_store_wait<0>();
  }

  // Starts the current step for the sums from `first` on, as many as `into` holds.
  template <u32 COUNT> void multiply(float (&into)[COUNT], u32 first, bool accumulate) const {
    const Fragment origin{GROUPS > 1 ? warp / 4 * 64 : 0, 0};
    wgmma_begin();
#pragma unroll
    for (u32 i = 0; i < COUNT; i += PART_SUMS) {
      const u64 a = describe(a_at(at.stage) + origin.a(first + i) * TILE_K);
      const u64 b = describe(b_at(at.stage) + origin.b(first + i) * TILE_K);
#pragma unroll
      for (u32 k = 0; k < TILE_K; k += 32) wgmma(into + i, a + k / 16, b + k / 16, accumulate || k);
    }
    wgmma_commit();
  }

  // The tensor cores sum on their own. One step stays in flight while the next is issued.
  void sum_run(float (&into)[SUMS], u32 steps, bool has_deferred) {
    wait(full(at.stage), at.parity);
    multiply(into, 0, false);
#pragma unroll 1
    for (u32 step = 1; at.advance(), step < steps; ++step) {
      wait(full(at.stage), at.parity);
      multiply(into, 0, true);
      wgmma_wait<1>();
      release(at.previous_stage());
      if (has_deferred && step == steps / 2) store<AT_ONCE, CHUNKS>();
    }
    wgmma_wait<0>();
    pin(into);
    release(at.previous_stage());
    if (has_deferred && steps == 1) store<AT_ONCE, CHUNKS>();
  }

  void sum_fast(bool has_deferred) {
    sum_run(sums, PROMOTES ? args.run : args.steps, has_deferred);
#pragma unroll 1
    for (u32 done = args.run; PROMOTES && done < args.steps; done += args.run) {
      float partial[SUMS];
      sum_run(partial, min(args.run, args.steps - done), false);
#pragma unroll
      for (u32 i = 0; i < SUMS; ++i) sums[i] += partial[i];
    }
  }

  // The tensor cores sum with fewer bits than fp32 has, so each step's sum is promoted: added to
  // the total outside them. Meanwhile they work for another group.
  void sum_precise() {
#pragma unroll
    for (float& sum : sums) sum = 0;
    u32 step = 0;
#pragma unroll 1
    for (; OVERLAPS && step + 4 <= args.steps; step += 4) sum_four_steps();
    if (step < args.steps) wait(full(at.stage), at.parity);
#pragma unroll 1
    for (; step < args.steps; ++step) {
      const u32 stage = at.stage;
      const StepFactors factors(stage, fragment());
#pragma unroll
      for (u32 first = 0; first < SUMS; first += PART_SUMS) {
        float partial[PART_SUMS];
        multiply(partial, first, false);
        // Looking for the next stage is free while the tensor cores work.
        if (first + PART_SUMS == SUMS && (at.advance(), step + 1 < args.steps))
          wait(full(at.stage), at.parity);
        promote<0>(partial, first, stage, factors);
      }
    }
  }

  // A small tile has registers to start a step before it promotes the last. The compiler would
  // serialize a step that stayed in flight from one turn of a loop to the next.
  void sum_four_steps() {
    float partials[2][PART_SUMS];
#pragma unroll
    for (u32 i = 0; i < 4; ++i, at.advance()) {
      wait(full(at.stage), at.parity);
      multiply(partials[i % 2], 0, false);
      const u32 last = at.previous_stage();
      if (i) promote<1>(partials[1 - i % 2], 0, last, {last, fragment()});
    }
    promote<0>(partials[1], 0, at.previous_stage(), {at.previous_stage(), fragment()});
  }

  template <u32 PENDING>
  void promote(float (&partial)[PART_SUMS], u32 first, u32 stage, const StepFactors& factors) {
    wgmma_wait<PENDING>();
    pin(partial);
    if (first + PART_SUMS == SUMS) release(stage);
#pragma unroll
    for (u32 i = 0; i < PART_SUMS; ++i) sums[first + i] += partial[i] * factors.values[first + i];
    pin(sums);
  }

  // Tells each producer that writes to this stage that this warp is done with it.
  void release(u32 stage) const {
    if (SCALING == BLOCK) __syncwarp();  // Each lane has read the stage's scales.
    if (ARRIVING_LANES > 1) arrive(empty(stage));
    if (lane >= SHARING || (ARRIVING_LANES > 1 && lane == rank() % SHARING)) return;
    SHARING > 1 ? arrive_remote(in_block(empty(stage), lane)) : arrive(empty(stage));
  }

  // Where blocks split K, a warp's rows belong to one of them. That block's warp gets the other
  // parts in its room of the outbox, and adds them in a fixed order. Returns whether this is it.
  bool collect() {
    const u32 owner = warp % SPLIT;
    const auto cell = [&](u32 sender, u32 i) {
      return room() + (sender * SUMS + i) * 128 + lane * 16;
    };
    cluster_wait();
    if (rank() != owner) {
      const u32 to = in_block(cell(rank() - (rank() > owner), 0), owner);
#pragma unroll
      for (u32 i = 0; i < SUMS; i += 4)
        send(to + i * 128, sums + i, in_block(delivered(warp), owner));
      return false;
    }
    if (lane == 0) arrive_expecting(delivered(warp), ROOM_BYTES);
    wait_for_cluster(delivered(warp));
#pragma unroll
    for (u32 sender = 0; sender != SPLIT - 1; ++sender)
#pragma unroll
      for (u32 i = 0; i < SUMS; i += 4) add_floats(sums + i, cell(sender, i));
    return true;
  }

  // A team of warps stores together: one, or with SWAP the four whose columns fill a line of out.
  u32 room() const { return outbox() + warp / TEAM / SPLIT * ROOM_BYTES; }
  void team_sync() const { TEAM > 1 ? group_sync(warp / 4) : __syncwarp(); }

  template <u32 FROM, u32 TO> void store() const {
    constexpr u32 LINE = SWAP ? TEAM * 32 : CHUNK_B * 2;
    const u32 place = swizzle<LINE>(SWAP ? lane % 8 * LINE + warp % TEAM * 32 + lane / 8 % 2 * 16
                                         : lane % 16 * LINE + lane / 16 * 16);
#pragma unroll
    for (u32 chunk = FROM; chunk != TO; ++chunk) {
      const u32 slot = room() + chunk % SLOTS * CHUNK_BYTES, start = chunk % LAYER_CHUNKS * CHUNK_B;
      const u32 first = chunk / LAYER_CHUNKS * LAYER_SUMS + min(start, TILE_B - CHUNK_B) / 2;
      if (chunk == 0 || chunk >= SLOTS) {
        chunk ? tma_store_wait<SLOTS - 1>() : tma_store_wait<0>();
        team_sync();
      }
#pragma unroll
      for (u32 b = 0; b < CHUNK_B; b += SWAP ? 8 : 16)
        SWAP ? store_matrix_transposed(slot + place + b * LINE, packed + first / 2 + b / 4)
             : store_matrix(slot + (place ^ b * 2), packed + first / 2 + b / 4);
      publish_to_tma();
      team_sync();
      const Fragment origin{warp * 16, 0};
      const u32 row = corner.row + origin.row(first), column = corner.column + origin.column(first);
      if (warp % TEAM == 0 && elect_one()) tma_store(args.out, column, row, slot);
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
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  admit_next_kernel();

  // Nobody may use a barrier before it is set up. Blocks that split K meet only at the end, so
  // they put off waiting for each other.
  if (warp == WARPS && elect_one()) set_up(args);
  const Corner corner = locate(args, first_tile());
  __syncwarp();
  if (CLUSTER > 1) cluster_arrive();
  SHARING > 1 ? cluster_wait() : warp == WARPS ? block_arrive<THREADS>() : block_sync<THREADS>();
  if (warp >= WARPS) {
    if constexpr (DONOR) shrink_registers<PRODUCER_REGISTERS>();
    wait_for_previous_kernel();
    if (warp == WARPS && elect_one()) produce(args, corner);
    if ((HAS_EDGES || SCALING == BLOCK) && warp == WARPS + 1) load_scales(args, lane);
  } else {
    if constexpr (DONOR) grow_registers<REGISTERS>();
    wait_for_previous_kernel();
    Consumer consumer{args, warp, lane};
    consumer.run(corner);
  }
}
