// out = softmax(q @ kᵀ × scale) @ v on Hopper, from the tiles that quantize.cu wrote.
//
// A block takes one tile of queries at a time through all the keys that it sees. One thread, the
// producer, keeps a ring of key tiles in shared memory filled. Two groups of four warps, the
// consumers, each take 64 of the queries. They take turns on the tensor cores, so that one's
// softmax overlaps the other's products.
//
// The blocks of a cluster take neighbouring tiles of queries, and each loads a slice of the keys
// for all. Alone, they would ask for about as much as L2 can deliver.

#include "tiles.cuh"
#include "instructions.cuh"
#include "softmax.cuh"

constexpr u32 WARPS = 8;  // Of consumers.

// ---- Shared memory: two rings of tiles, each slot with a pair of barriers

extern __shared__ __align__(1024) char shared[];

template <u32 SLOTS, u32 SLOT_BYTES, u32 START, u32 FIRST_BARRIER> struct Ring {
  u32 slot = 0, parity = 0;  // The parity flips with each lap.

  static u32 origin() { return u32(__cvta_generic_to_shared(shared)); }
  u32 tile() const { return origin() + START + slot * SLOT_BYTES; }
  u32 full() const { return origin() + BARRIERS_AT + 16 * (FIRST_BARRIER + slot); }
  u32 empty() const { return full() + 8; }
  void advance() {
    if (++slot == SLOTS) slot = 0, parity ^= 1;
  }
  static void set_up(u32 readers) {
#pragma unroll
    for (u32 slot = 0; slot < SLOTS; ++slot) {
      barrier_init(Ring{slot}.full(), 1);
      barrier_init(Ring{slot}.empty(), readers);
    }
  }
};

using KeyRing = Ring<STAGES, KEY_SLOT_BYTES, 0, 0>;
using QueryRing = Ring<2, QUERY_SLOT_BYTES, STAGES * KEY_SLOT_BYTES, STAGES>;

// ---- Which block computes what

DEVICE u32 rank() { return blockIdx.x % CLUSTER; }

struct Task {
  u32 head;        // Counted through the batch.
  u32 query_tile;  // It may lie beyond the end, for the sake of the cluster's other block.
  u32 key_tiles;
};

// Heads go in order, so that the keys in use fit in L2. Under a causal mask, late queries see more
// keys than early ones, so a cluster takes one span of each kind, and all get the same work.
template <typename Visit> DEVICE void for_each_task(const Arguments& args, Visit visit) {
  const u32 spans = (args.tiles_of_queries() + CLUSTER - 1) / CLUSTER;
  const u32 shares = CAUSAL ? (spans + 1) / 2 : spans, all = args.batch * args.heads * shares;
#pragma unroll 1
  for (u32 share = blockIdx.x / CLUSTER; share < all; share += gridDim.x / CLUSTER) {
    const u32 early = share % shares;
#pragma unroll 1
    for (u32 span = CAUSAL ? spans - 1 - early : early;; span = early) {
      const u32 key_tiles = min(args.tiles_of_keys(), CAUSAL ? (span + 1) * CLUSTER : ~0u);
      visit(Task{share / shares, span * CLUSTER + rank(), key_tiles});
      if (span == early) break;
    }
  }
}

// ---- The producer

DEVICE void produce(const Arguments& args) {
  constexpr u32 SLICE = KEY_TILE_BYTES / CLUSTER;
  QueryRing queries;
  KeyRing keys;
  for_each_task(args, [&](Task task) {
    const u32 per_head = args.tiles_of_queries();
    const u64 query_tile = u64(task.head) * per_head + min(task.query_tile, per_head - 1);
    wait(queries.empty(), queries.parity ^ 1);
    arrive_expecting(queries.full(), QUERY_TILE_BYTES);
    bulk_load<1>(queries.tile(), args.query_tiles + query_tile * QUERY_TILE_BYTES,
                 QUERY_TILE_BYTES, queries.full());
    queries.advance();

    const u64 first = u64(task.head / args.group()) * args.tiles_of_keys();
#pragma unroll 1
    for (u32 tile = 0; tile < task.key_tiles; ++tile, keys.advance()) {
      const char* from = args.key_tiles + (first + tile) * KEY_TILE_BYTES;
      wait(keys.empty(), keys.parity ^ 1);
      arrive_expecting(keys.full(), KEY_TILE_BYTES);
      bulk_load<CLUSTER>(keys.tile() + rank() * SLICE, from + rank() * SLICE, SLICE, keys.full());
    }
  });
  // A block must outlive its neighbour's last arrivals at its barriers.
  if (CLUSTER > 1)
#pragma unroll 1
    for (u32 i = 0; i < STAGES; ++i, keys.advance()) wait(keys.empty(), keys.parity ^ 1);
}

// ---- The consumers

struct Consumer {
  const Arguments& args;
  const u32 warp, lane;
  QueryRing queries;
  KeyRing keys, values;  // The values trail the keys by one tile.
  u32 first_row;         // The thread's other query is 8 rows below.
  float query_scale[2];
  u32 weights[SCORES / 4];

  void run() {
    if (group() == 1) end_turn();
    for_each_task(args, [&](Task task) { attend(task); });
    if (group() == 0) begin_turn();
  }

  void attend(Task task) {
    const u32 row = warp * 16 + lane / 4;
    first_row = task.query_tile * TILE + row;
    wait(queries.full(), queries.parity);
#pragma unroll
    for (u32 i = 0; i < 2; ++i)
      query_scale[i] = load_float(queries.tile() + QUERY_SCALES_AT + 4 * (row + 8 * i)) *
                       (1.44269504f * DOUBLING);

    // The first tile always goes through the mask, which saves the code of one more step.
    const u32 unmasked = min(args.keys / TILE, CAUSAL ? task.query_tile : ~0u);
    Softmax softmax;
    step<true, false, true>(softmax, 0);
    u32 tile = 1;
#pragma unroll 1
    for (; tile < unmasked; ++tile) step<true, true, false>(softmax, tile);
#pragma unroll 1
    for (; tile < task.key_tiles; ++tile) step<true, true, true>(softmax, tile);
    __syncwarp();
    if (lane == 0) arrive(queries.empty());
    queries.advance();
    step<false, true, false>(softmax, tile);

#pragma unroll
    for (u32 i = 0; i < 2; ++i)
      if (first_row + 8 * i < args.queries)
        softmax.store(i, args.out.at(task.head / args.heads, task.head % args.heads,
                                     first_row + 8 * i));
  }

  // Makes the weights for a tile of KEYS, while those of the tile before multiply its VALUES.
  template <bool KEYS, bool VALUES, bool MASKED> void step(Softmax& softmax, u32 tile) {
    int scores[SCORES];
    u32 codes[SCORES / 2];
    float products[PRODUCTS];
    const float earlier_top[2] = {softmax.top[0], softmax.top[1]};
    if (KEYS) wait(keys.full(), keys.parity);
    begin_turn();
    wgmma_begin();
    if (KEYS) start_scores(scores);
    if (TURNS == 2) end_turn();
    if (VALUES) start_products(products);
    if (TURNS != 2) end_turn();

    const float value_scale = VALUES ? load_float(values.tile() + SCALES_AT + 4) : 0;
    if (KEYS) {
      const float key_scale = load_float(keys.tile() + SCALES_AT);
      const float factor[2] = {query_scale[0] * key_scale, query_scale[1] * key_scale};
      keys.advance();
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
      release_values();
    }
    if (KEYS) pack_weights(codes, weights);
    if (VALUES) softmax.add(products, earlier_top, value_scale);
  }

  void start_scores(int* scores) const {
    const u64 q = describe_rows<WIDTH>(queries.tile() + group() * 64 * WIDTH);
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

  // How many of a tile's keys a row sees, if that is between none and all.
  int visible(u32 row, u32 tile) const {
    return min(args.keys, CAUSAL ? first_row + 8 * row + 1 : ~0u) - tile * TILE;
  }

  // Tells each producer that writes to this slot that this warp is done with it.
  void release_values() {
    __syncwarp();
    if (lane < CLUSTER)
      CLUSTER > 1 ? arrive_remote(in_block(values.empty(), lane)) : arrive(values.empty());
    values.advance();
  }

  u32 group() const { return warp / 4; }
  void begin_turn() const { if (TURNS) wait_for_group(2 + group()); }
  void end_turn() const { if (TURNS) signal_group(3 - group()); }
};

extern "C" __global__ void __launch_bounds__(ATTEND_THREADS, 1)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        attention8_attend(const __grid_constant__ Arguments args) {
  // The shuffle shows the compiler that a warp's lanes agree.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (threadIdx.x == 0) {
    QueryRing::set_up(WARPS);
    KeyRing::set_up(WARPS * CLUSTER);
    publish_barriers();
  }
  __syncthreads();
  if (CLUSTER > 1) cluster_arrive(), cluster_wait();

  // The producer has a whole group of warps, which gives its registers away.
  if (warp >= WARPS) {
    shrink_registers<24>();
    if (warp == WARPS && elect_one()) produce(args);
  } else {
    grow_registers<240>();
    Consumer consumer{args, warp, threadIdx.x % 32};
    consumer.run();
  }
}
