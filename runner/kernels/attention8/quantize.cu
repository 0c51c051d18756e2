// From bf16 queries, keys and values to the tiles of tiles.cuh, reading each once.
//
// Queries and keys become int8, which is finer than e4m3 as long as no channel stands out. So the
// keys lose their mean, the channels are balanced between the two, and each 16 channels are mixed
// by a Hadamard transform. None of that changes the softmax. The values become e4m3.

#include "tiles.cuh"
#include "instructions.cuh"

constexpr u32 THREADS = QUANTIZE_THREADS;

DEVICE void load_8(const u16* from, bool exists, float* to) {
  const uint4 bits = exists ? __ldg(reinterpret_cast<const uint4*>(from)) : uint4{};
  const u32 pairs[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (u32 i = 0; i < 8; ++i) to[i] = unpack_bf16(pairs[i / 2], i % 2);
}

template <u32 LANES> DEVICE float largest_in_lanes(float x) {
#pragma unroll
  for (u32 gap = 1; gap < LANES; gap *= 2) x = larger(x, __shfl_xor_sync(~0u, x, gap));
  return x;
}

DEVICE float largest_in_block(float x) {
  __shared__ float of_warp[THREADS / 32];
  x = largest_in_lanes<32>(x);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();
#pragma unroll
  for (float other : of_warp) x = larger(x, other);
  return x;
}

// What takes `largest` to `limit`. Anything too small for that becomes zero.
DEVICE float gain(float largest, float limit) {
  return largest > 1e-30f ? __fdividef(limit, largest) : 0;
}

// ---- The smoothing, from a sample of the tokens. A block takes one key-value head.

extern "C" __global__ void __launch_bounds__(SURVEY_THREADS)
    attention8_survey(const __grid_constant__ Arguments args) {
  constexpr u32 SAMPLES = 256, LANES = WIDTH / 8, AT_ONCE = SURVEY_THREADS / LANES;
  enum { KEY, KEY_SQUARE, QUERY_SQUARE, MOMENTS };
  __shared__ float of_warp[SURVEY_THREADS / 32][MOMENTS][WIDTH], means[MOMENTS][WIDTH];
  const u32 batch = blockIdx.x / args.kv_heads, head = blockIdx.x % args.kv_heads;
  const u32 channel = threadIdx.x % LANES * 8;

  float sums[MOMENTS][8] = {};
#pragma unroll
  for (u32 pass = 0; pass < SAMPLES / AT_ONCE; ++pass) {
    // Steps of the golden ratio spread evenly, and don't fall in step with an image's rows.
    const u32 sample = pass * AT_ONCE + threadIdx.x / LANES, fraction = (sample + 1) * 0x9E3779B9;
    const u32 query_head = head * args.group() + sample % args.group();
    float k[8], q[8];
    load_8(args.k.at(batch, head, __umulhi(fraction, args.keys)) + channel, true, k);
    load_8(args.q.at(batch, query_head, __umulhi(fraction, args.queries)) + channel, true, q);
#pragma unroll
    for (u32 i = 0; i < 8; ++i) {
      sums[KEY][i] += k[i];
      sums[KEY_SQUARE][i] += k[i] * k[i];
      sums[QUERY_SQUARE][i] += q[i] * q[i];
    }
  }
#pragma unroll
  for (u32 i = 0; i < MOMENTS * 8; ++i) {
    float sum = sums[i / 8][i % 8];
#pragma unroll
    for (u32 gap = LANES; gap < 32; gap *= 2) sum += __shfl_xor_sync(~0u, sum, gap);
    if (threadIdx.x % 32 < LANES) of_warp[threadIdx.x / 32][i / 8][channel + i % 8] = sum;
  }
  __syncthreads();
  if (threadIdx.x < MOMENTS * WIDTH) {
    float sum = 0;
#pragma unroll
    for (const auto& part : of_warp) sum += part[threadIdx.x / WIDTH][threadIdx.x % WIDTH];
    means[threadIdx.x / WIDTH][threadIdx.x % WIDTH] = sum / SAMPLES;
  }
  __syncthreads();
  if (threadIdx.x >= WIDTH) return;

  const auto key_variance = [&](u32 c) {
    return fmaxf(means[KEY_SQUARE][c] - means[KEY][c] * means[KEY][c], 0);
  };
  float all_keys = 0, all_queries = 0;
#pragma unroll
  for (u32 c = threadIdx.x % 32; c < WIDTH; c += 32)
    all_keys += key_variance(c), all_queries += means[QUERY_SQUARE][c];
#pragma unroll
  for (u32 gap = 1; gap < 32; gap *= 2) {
    all_keys += __shfl_xor_sync(~0u, all_keys, gap);
    all_queries += __shfl_xor_sync(~0u, all_queries, gap);
  }
  // The floor bounds the factor of a channel that is quiet only in the sample.
  constexpr float FLOOR = 1e-3f;
  const float of_keys = key_variance(threadIdx.x) * gain(all_keys, WIDTH) + FLOOR;
  const float of_queries = means[QUERY_SQUARE][threadIdx.x] * gain(all_queries, WIDTH) + FLOOR;
  args.smoothing[blockIdx.x].key_mean[threadIdx.x] = means[KEY][threadIdx.x];
  args.smoothing[blockIdx.x].query_factor[threadIdx.x] = sqrtf(sqrtf(of_keys / of_queries));
}

// ---- Queries and keys

// It multiplies inner products by 16.
DEVICE void hadamard(float (&x)[16]) {
#pragma unroll
  for (u32 gap = 1; gap < 16; gap *= 2)
#pragma unroll
    for (u32 i = 0; i < 16; ++i)
      if (!(i & gap)) {
        const float a = x[i], b = x[i + gap];
        x[i] = a + b, x[i + gap] = a - b;
      }
}

DEVICE uint4 pack_int8(const float (&x)[16], float gain) {
  // Adding 1.5 × 2²³ rounds to an integer, and leaves it in the lowest bits.
  const auto round = [&](u32 i) { return __float_as_uint(fmaf(x[i], gain, 0x1.8p23f)); };
  const auto four = [&](u32 i) {
    return __byte_perm(__byte_perm(round(i), round(i + 1), 0x40),
                       __byte_perm(round(i + 2), round(i + 3), 0x40), 0x5410);
  };
  return {four(0), four(4), four(8), four(12)};
}

// Queries get a scale each, and keys one per tile. A thread takes 16 channels of four tokens.
template <bool KEYS>
DEVICE void quantize_rows(const u16* from, u64 stride, u32 tokens, const Smoothing& smoothing,
                          float softmax_scale, char* tile) {
  constexpr u32 LANES = WIDTH / 16, AT_ONCE = THREADS / LANES, ROWS = TILE / AT_ONCE;
  const u32 lane = threadIdx.x % LANES;
  const auto token = [](u32 row) { return row * AT_ONCE + threadIdx.x / LANES; };
  // Eight from each half, so that neighbouring threads read neighbouring bytes.
  const auto channel = [&](u32 i) { return i / 8 * (WIDTH / 2) + lane * 8 + i % 8; };

  float x[ROWS][16], largest[ROWS] = {};
#pragma unroll
  for (u32 row = 0; row < ROWS; ++row)
#pragma unroll
    for (u32 i = 0; i < 16; i += 8)
      load_8(from + token(row) * stride + channel(i), token(row) < tokens, x[row] + i);
#pragma unroll
  for (u32 i = 0; i < 16; ++i) {
    const float mean = KEYS ? __ldg(smoothing.key_mean + channel(i)) : 0;
    const float factor = __ldg(smoothing.query_factor + channel(i));
#pragma unroll
    for (u32 row = 0; row < ROWS; ++row)
      x[row][i] = KEYS ? __fdividef(x[row][i] - mean, factor) : x[row][i] * factor;
  }
  float of_tile = 0;
#pragma unroll
  for (u32 row = 0; row < ROWS; ++row) {
    hadamard(x[row]);
#pragma unroll
    for (float value : x[row]) largest[row] = larger(largest[row], fabsf(value));
    if (token(row) < tokens) of_tile = larger(of_tile, largest[row]);
  }
  if (KEYS) {
    of_tile = largest_in_block(of_tile);
    if (threadIdx.x == 0) *reinterpret_cast<float*>(tile + SCALES_AT) = of_tile / 127;
  }
#pragma unroll
  for (u32 row = 0; row < ROWS; ++row) {
    const float limit = KEYS ? of_tile : largest_in_lanes<LANES>(largest[row]);
    // Scales stay positive, so that the largest score is the largest logit.
    const float signed_gain = copysignf(gain(limit, 127), KEYS ? 1 : softmax_scale);
    *reinterpret_cast<uint4*>(tile + place<WIDTH>(token(row), lane * 16)) =
        pack_int8(x[row], token(row) < tokens ? signed_gain : 0);
    if (!KEYS && lane == 0)
      reinterpret_cast<float*>(tile + QUERY_SCALES_AT)[token(row)] =
          limit * fabsf(softmax_scale) * (1.f / 127 / 16);
  }
}

// ---- Values

// A thread transposes four channels of 16 tokens. softmax.cuh explains the order of both.
DEVICE void quantize_values(const u16* from, u64 stride, u32 tokens, char* tile) {
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 first_token = warp % 2 * 64 + lane % 4 * 16;
  const u32 first_channel = warp / 2 * 32 + lane / 4 * 4;

  float x[4][16], largest = 0;
#pragma unroll
  for (u32 i = 0; i < 16; ++i) {
    const auto at = reinterpret_cast<const uint2*>(from + (first_token + i) * stride + first_channel);
    const uint2 bits = first_token + i < tokens ? __ldg(at) : uint2{};
#pragma unroll
    for (u32 c = 0; c < 4; ++c) {
      x[c][i] = unpack_bf16(c < 2 ? bits.x : bits.y, c % 2);
      largest = larger(largest, fabsf(x[c][i]));
    }
  }
  largest = largest_in_block(largest);
  const float by = gain(largest, 448);
#pragma unroll
  for (u32 c = 0; c < 4; ++c) {
    const auto four = [&](u32 i) {
      return pack_e4m3(x[c][i] * by, x[c][i + 1] * by, x[c][i + 8] * by, x[c][i + 9] * by);
    };
    const u32 channel = first_channel + c;
    const u32 row = channel / 32 * 32 + channel % 8 / 2 * 8 + channel % 32 / 8 * 2 + channel % 2;
    *reinterpret_cast<uint4*>(tile + VALUES_AT + place<TILE>(row, first_token)) = {
        four(0), four(2), four(4), four(6)};
  }
  for (u32 i = threadIdx.x; i < 8 * TILE / 4; i += THREADS)
    reinterpret_cast<u32*>(tile + ONES_AT)[i] = pack_e4m3(1, 1, 1, 1);
  if (threadIdx.x == 0) *reinterpret_cast<float*>(tile + SCALES_AT + 4) = largest / 448;
}

// A block takes one tile of queries, keys or values. Neighbouring blocks take the same tokens of
// neighbouring heads, which often lie side by side.
extern "C" __global__ void __launch_bounds__(THREADS, 512 / THREADS)
    attention8_quantize(const __grid_constant__ Arguments args) {
  const u32 query_blocks = args.batch * args.heads * args.tiles_of_queries();
  const bool of_queries = blockIdx.x < query_blocks;
  const u32 index = of_queries ? blockIdx.x : (blockIdx.x - query_blocks) / 2;
  const u32 heads = of_queries ? args.heads : args.kv_heads;
  const u32 tiles = of_queries ? args.tiles_of_queries() : args.tiles_of_keys();
  const u32 head = index % heads, tile = index / heads % tiles, batch = index / heads / tiles;
  const u32 token = tile * TILE, flat_head = batch * heads + head;
  const u64 flat_tile = u64(flat_head) * tiles + tile;

  if (of_queries)
    quantize_rows<false>(args.q.at(batch, head, token), args.q.token_stride, args.queries - token,
                         args.smoothing[flat_head / args.group()], args.scale,
                         args.query_tiles + flat_tile * QUERY_TILE_BYTES);
  else if ((blockIdx.x - query_blocks) % 2)
    quantize_rows<true>(args.k.at(batch, head, token), args.k.token_stride, args.keys - token,
                        args.smoothing[flat_head], args.scale,
                        args.key_tiles + flat_tile * KEY_TILE_BYTES);
  else
    quantize_values(args.v.at(batch, head, token), args.v.token_stride, args.keys - token,
                    args.key_tiles + flat_tile * KEY_TILE_BYTES);
}
