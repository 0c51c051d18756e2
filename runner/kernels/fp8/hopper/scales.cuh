// The scaling policies. One warp copies scales to shared memory, and the consumers apply them:
// those of BLOCK to each step's sums, and those of TENSOR and ROW, with the bias, to the result.

constexpr bool HAS_EDGES = SCALING == ROW || BIAS;

// What is applied to the result along a tile's edges.
struct alignas(16) Edges {
  float x[SCALING == ROW ? TILE_M : 2], w[SCALING == ROW ? TILE_N : 2];
  u16 bias[BIAS ? TILE_N : 4];
};

// The scales of one stage. No run of GRANULE rows of w crosses from one block into the next.
constexpr u32 GRANULES = TILE_N / GRANULE;
struct alignas(16) StepScales {
  float x[TILE_M], w[GRANULES];
};

constexpr u32 EDGES_AT = BARRIERS_AT + BARRIER_BYTES, STEP_SCALES_AT = EDGES_AT + sizeof(Edges);
static_assert(STEP_SCALES_AT + (SCALING == BLOCK) * STAGES * sizeof(StepScales) <= SHARED_BYTES);

DEVICE Edges& edges() { return *reinterpret_cast<Edges*>(shared + EDGES_AT); }
DEVICE StepScales& step_scales(u32 stage) {
  return reinterpret_cast<StepScales*>(shared + STEP_SCALES_AT)[stage];
}

// ---- Loading. Past an edge any scale will do: what it scales is zero, or is never stored.

template <u32 COUNT, typename Action> DEVICE void across_lanes(u32 lane, Action action) {
#pragma unroll
  for (u32 first = 0; first < COUNT; first += 32)
    if (first + 32 <= COUNT || first + lane < COUNT) action(first + lane);
}

// A step's scales are announced LAG steps after their copies began, so that several are under way.
DEVICE void load_step_scales(const Arguments& args, Corner corner, u32 lane, Cursor& at) {
  constexpr u32 LAG = (STAGES - 1) / 2;
  // TMA can move column-major scales in one piece, which disturbs the tensor cores less still.
  const Scales& x = args.x_scales;
  const u32 rows = min(TILE_M, max(args.m, corner.row) - corner.row);
  const bool in_one_piece = x.row_stride == 1 && rows &&
                            (rows | corner.row | x.step_stride) % 4 == 0 && u64(x.values) % 16 == 0;
  Cursor announced = at;
  const auto announce = [&] {
    arrive_for_warp(full(announced.stage), lane);
    announced.advance();
  };
#pragma unroll 1
  for (u32 done = 0; done < args.steps; ++done, at.advance()) {
    const u32 step = min(first_step(args) + done, (args.k - 1) / TILE_K);
    StepScales& to = step_scales(at.stage);
    wait(empty(at.stage), at.parity ^ 1);
    if (!in_one_piece)
      across_lanes<TILE_M>(lane, [&](u32 i) {
        if (i < rows) start_copy(to.x + i, x.at(corner.row + i, step));
      });
    else if (elect_one())
      copy_in_one_piece(to.x, x.at(corner.row, step), 4 * rows, full(at.stage));
    across_lanes<GRANULES>(lane, [&](u32 i) {
      const u32 block = min(corner.column + i * GRANULE, args.n - 1) / 128;
      start_copy(to.w + i, args.w_scales.at(block, step));
    });
    commit_copies();
    wait_for_copies<LAG>();
    if (done >= LAG) announce();
  }
  wait_for_copies<0>();
  while (announced.stage != at.stage) announce();
}

DEVICE void load_edges(const Arguments& args, Corner corner, u32 lane) {
  const auto column = [&](u32 i) { return min(corner.column + i, args.n - 1); };
  if (SCALING == ROW) {
    across_lanes<TILE_M>(lane, [&](u32 i) {
      start_copy(edges().x + i, args.x_scales.at(min(corner.row + i, args.m - 1)));
    });
    across_lanes<TILE_N>(lane, [&](u32 i) {
      start_copy(edges().w + i, args.w_scales.at(column(i)));
    });
  }
  if (BIAS)
    across_lanes<TILE_N / 2>(lane, [&](u32 i) {
      start_copy(edges().bias + 2 * i, args.bias + (column(2 * i) & ~1u));
    });
  commit_copies();
  wait_for_copies<0>();
  arrive_for_warp(edges_full(), lane);
}

DEVICE void load_scales(const Arguments& args, u32 lane) {
  Cursor at;
  for (u32 tile = first_tile(), lap = 0; tile < args.tiles; tile = next_tile(tile), lap ^= 1) {
    const Corner corner = locate(args, tile);
    if (SCALING == BLOCK) load_step_scales(args, corner, lane, at);
    if (HAS_EDGES) wait(edges_empty(), lap ^ 1), load_edges(args, corner, lane);
  }
}

// ---- Applying

// Where a consumer thread's sums lie in the tile: of each 8 rows of B it has two neighbours, in
// one row of A and in the row 8 below.
struct Fragment {
  u32 first_a, first_b;

  u32 a(u32 sum) const { return first_a + sum / LAYER_SUMS * LAYER + sum / 2 % 2 * 8; }
  u32 b(u32 sum) const { return first_b + sum % LAYER_SUMS / 4 * 8 + sum % 2; }
  u32 row(u32 sum) const { return SWAP ? b(sum) : a(sum); }
  u32 column(u32 sum) const { return SWAP ? a(sum) : b(sum); }
};

// What one step's sums are multiplied by. Most factors repeat, and the compiler keeps each once.
struct StepFactors {
  float values[SUMS];

  StepFactors(u32 stage, Fragment fragment) {
    const StepScales& scales = step_scales(stage);
#pragma unroll
    for (u32 sum = 0; sum < SUMS; ++sum) {
      const Fragment corner{SWAP && LAYER > GRANULE ? fragment.first_a : 0, 0};
      const u32 granule = corner.column(sum & ~3u) / GRANULE;
      values[sum] = SCALING == BLOCK ? scales.x[fragment.row(sum)] * scales.w[granule] : 1;
    }
  }
};

DEVICE float tensor_scale(const Arguments& args) {
  if (SCALING != TENSOR) return 1;
  return *args.x_scales.values * (args.w_scales.values ? *args.w_scales.values : 1);
}

DEVICE float finished(float value, u32 sum, Fragment fragment, float scale) {
  if (SCALING == TENSOR) value *= scale;
  if (SCALING == ROW)
    value = value * edges().x[fragment.row(sum)] * edges().w[fragment.column(sum)];
  return BIAS ? value + __uint_as_float(edges().bias[fragment.column(sum)] << 16) : value;
}
