// out = softmax(q @ kᵀ × scale) @ v on Hopper, from the tiles that quantize.cu wrote.
//
// A block takes one tile of queries at a time through all the keys that it sees. One warp, the
// producer, keeps a ring of tiles in shared memory filled. Two groups of four warps, the consumers,
// each take 64 of the queries. They take turns at both ends of a task, which sets them apart, so
// that one's softmax overlaps the other's products. Turns at every tile would only slow them.

#include "tiles.cuh"
#include "instructions.cuh"
#include "rounding.cuh"
#include "softmax.cuh"

constexpr u32 WARPS = 8;  // Of consumers.

// ---- Shared memory: the ring's slots, the queries in int8, then two barriers for each slot

extern __shared__ __align__(1024) char shared[];

DEVICE u32 slot_at(u32 slot) { return u32(__cvta_generic_to_shared(shared)) + slot * SLOT_BYTES; }
DEVICE u32 queries_at() { return slot_at(STAGES); }

// A place in the ring. The parity flips with each lap.
struct Cursor {
  u32 slot = 0, parity = 0;

  u32 tile() const { return slot_at(slot); }
  u32 full() const { return queries_at() + TILE * WIDTH + 16 * slot; }
  u32 empty() const { return full() + 8; }
  void advance() {
    if (++slot == STAGES) slot = 0, parity ^= 1;
  }
};

// ---- Which block computes what

struct Task {
  u32 head;  // Counted through the batch.
  u32 query_tile, key_tiles;

  u16* row_in(const Tensor& tensor, u32 heads, u32 query) const {
    return tensor.at(head / heads, head % heads, query);
  }
};

// Heads go in order, so that the keys in use fit in L2. Under a causal mask, late queries see more
// keys than early ones, so a block takes one tile of each kind, and all get the same work.
template <typename Visit> DEVICE void for_each_task(const Arguments& args, Visit visit) {
  const u32 tiles = args.tiles_of_queries(), shares = CAUSAL ? (tiles + 1) / 2 : tiles;
#pragma unroll 1
  for (u32 share = blockIdx.x; share < args.batch * args.heads * shares; share += gridDim.x) {
    const u32 early = share % shares;
#pragma unroll 1
    for (u32 tile = CAUSAL ? tiles - 1 - early : early;; tile = early) {
      visit(Task{share / shares, tile, min(args.tiles_of_keys(), CAUSAL ? tile + 1 : ~0u)});
      if (tile == early) break;
    }
  }
}

// ---- The producer

DEVICE void produce(const Arguments& args, u32 lane) {
  Cursor at;
  for_each_task(args, [&](Task task) {
    // The consumers are a few tiles behind, and will need these queries then.
    const u32 first = task.query_tile * TILE;
#pragma unroll 1
    for (u32 query = first + lane; query < min(first + TILE, args.queries); query += 32)
      for (u32 channel = 0; channel < WIDTH; channel += 64)
        prefetch_line(task.row_in(args.q, args.heads, query) + channel);

    const char* from = args.tile(task.head / args.group(), 0);
    wait_for_previous_kernel();
#pragma unroll 1
    for (u32 tile = 0; tile < task.key_tiles; ++tile, from += TILE_BYTES, at.advance()) {
      if (elect_one()) {
        wait(at.empty(), at.parity ^ 1);
        arrive_expecting(at.full(), TILE_BYTES);
        bulk_load(at.tile(), from, TILE_BYTES, at.full());
      }
      __syncwarp();
    }
  });
}

// ---- The consumers

struct Consumer {
  const Arguments& args;
  const u32 warp, lane;
  Cursor keys, values;  // The values trail the keys by one tile.
  u32 key_tiles;
  u32 first_query;  // The thread's other one is 8 rows below.
  float query_scale[2];
  u32 weights[SCORES / 4];

  void run() {
    wait_for_previous_kernel();
    if (group() == 1) end_turn();
    for_each_task(args, [&](Task task) { attend(task); });
    if (group() == 0) begin_turn();
  }

  void attend(Task task) {
    first_query = task.query_tile * TILE + warp * 16 + lane / 4;
    key_tiles = task.key_tiles;
    quantize_queries(task);

    // The first tile always goes through the mask, which saves the code of one more step.
    const u32 unmasked = min(args.keys / TILE, CAUSAL ? task.query_tile : ~0u);
    Softmax softmax;
    step<true, false, true>(softmax, 0);
    u32 tile = 1;
#pragma unroll 1
    for (; tile < unmasked; ++tile) step<true, true, false>(softmax, tile);
#pragma unroll 1
    for (; tile < key_tiles; ++tile) step<true, true, true>(softmax, tile);
    step<false, true, false>(softmax, tile);

#pragma unroll
    for (u32 row = 0; row < 2; ++row)
      if (query(row) < args.queries)
        softmax.store(row, task.row_in(args.out, args.heads, query(row)));
  }

  // The four threads that will hold a query's scores each take a quarter of its chunks. The turns
  // order these writes after the group's last use of the old queries, and before its next.
  void quantize_queries(Task task) {
    constexpr u32 PARTS = CHUNKS / 4;
    const auto chunk = [&](u32 part) { return 4 * part + lane % 4; };
    float x[2][PARTS][16], factor[PARTS][16];
#pragma unroll
    for (u32 part = 0; part < PARTS; ++part) {
#pragma unroll
      for (u32 row = 0; row < 2; ++row)
        load_chunk(task.row_in(args.q, args.heads, min(query(row), args.queries - 1)), chunk(part),
                   x[row][part]);
      load_chunk(args.smoothing[task.head / args.group()].query_factor, chunk(part), factor[part]);
    }
    // Waiting here also keeps the assembler from spreading out the loads.
    wait(keys.full(), keys.parity);
#pragma unroll
    for (u32 row = 0; row < 2; ++row) {
      float largest = 0;
#pragma unroll
      for (u32 part = 0; part < PARTS; ++part) {
#pragma unroll
        for (u32 i = 0; i < 16; ++i) x[row][part][i] *= factor[part][i];
        largest = larger(largest, hadamard(x[row][part]));
      }
      largest = largest_in_lanes<4>(largest);
      // The scale stays positive, so that the largest score is the largest logit.
      query_scale[row] = largest * fabsf(args.scale) * (LOG2_E * DOUBLING / 127 / 16);
#pragma unroll
      for (u32 part = 0; part < PARTS; ++part)
        store_16_bytes(queries_at() + place<WIDTH>(query(row) % TILE, 16 * chunk(part)),
                       pack_int8(x[row][part], copysignf(gain(largest, 127), args.scale)));
    }
    publish_to_tma();  // The tensor cores read as TMA does.
  }

  // Makes the weights for a tile of KEYS, while those of the tile before multiply its VALUES.
  template <bool KEYS, bool VALUES, bool MASKED> void step(Softmax& softmax, u32 tile) {
    constexpr bool AT_AN_END = !KEYS || !VALUES;
    int scores[SCORES];
    u32 codes[SCORES / 2];
    float products[PRODUCTS];
    const float earlier_top[2] = {softmax.top[0], softmax.top[1]};
    if (AT_AN_END) begin_turn();
    wgmma_begin();
    if (KEYS) start_scores(scores);
    if (VALUES) start_products(products);
    if (AT_AN_END) end_turn();

    const float value_scale = VALUES ? read_scale(values.tile() + SCALES_AT + 4) : 0;
    if (KEYS) {
      const float key_scale = read_scale(keys.tile() + SCALES_AT);
      const float factor[2] = {query_scale[0] * key_scale, query_scale[1] * key_scale};
      keys.advance();
      // Even a wait that needn't wait takes time, and here the warp has nothing else to do.
      if (tile + 1 < key_tiles) wait(keys.full(), keys.parity);
      wgmma_wait<VALUES>();
      pin_integers(scores);
      softmax.encode<MASKED>(scores, factor, {visible(0, tile), visible(1, tile)}, codes);
      pin_integers(codes);
    }
    if (VALUES) {
      // Its branch also keeps the assembler from moving the wait ahead of the softmax.
      softmax.make_room(earlier_top);
      wgmma_wait<0>();
      pin(products);
      pin_integers(weights);
      if (lane == 0) arrive(values.empty());
      values.advance();
    }
    if (KEYS) pack_weights(codes, weights);
    if (VALUES) softmax.add(products, earlier_top, value_scale);
  }

  void start_scores(int* scores) const {
    const u64 q = describe_rows<WIDTH>(queries_at() + group() * 64 * WIDTH);
    const u64 k = describe_rows<WIDTH>(keys.tile());
    wgmma_int8<false>(scores, q, k);
#pragma unroll
    for (u32 i = 1; i < WIDTH / 32; ++i) wgmma_int8<true>(scores, q + 2 * i, k + 2 * i);
    wgmma_commit();
  }

  void start_products(float* products) const {
    const u64 v = describe_rows<TILE>(values.tile() + VALUES_AT);
    wgmma_e4m3<false>(products, weights, v);
#pragma unroll
    for (u32 i = 1; i < TILE / 32; ++i) wgmma_e4m3<true>(products, weights + 4 * i, v + 2 * i);
    wgmma_commit();
  }

  // Through the lane that later releases the slot, which then can't be refilled too early.
  float read_scale(u32 from) const { return __shfl_sync(~0u, lane ? 0 : load_float(from), 0); }

  // How many of a tile's keys a row sees, if that is between none and all.
  int visible(u32 row, u32 tile) const {
    return min(args.keys, CAUSAL ? query(row) + 1 : ~0u) - tile * TILE;
  }

  u32 query(u32 row) const { return first_query + 8 * row; }
  u32 group() const { return warp / 4; }
  void begin_turn() const { wait_for_group(2 + group()); }
  void end_turn() const { signal_group(3 - group()); }
};

extern "C" __global__ void __launch_bounds__(ATTEND_THREADS, 1)
    attention8_attend(const __grid_constant__ Arguments args) {
  // The shuffle shows the compiler that a warp's lanes agree.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (threadIdx.x < STAGES) {
    barrier_init(Cursor{threadIdx.x}.full(), 1);
    barrier_init(Cursor{threadIdx.x}.empty(), WARPS);
    publish_barriers();
  }
  __syncthreads();

  // The producer has a whole group of warps, which gives its registers away.
  if (warp >= WARPS) {
    shrink_registers<24>();
    if (warp == WARPS) produce(args, lane);
  } else {
    grow_registers<240>();
    Consumer consumer{args, warp, lane};
    consumer.run();
  }
}
