// From bf16 keys and values to the tiles of tiles.cuh, reading each once.

#include "tiles.cuh"
#include "instructions.cuh"
#include "rounding.cuh"

constexpr u32 THREADS = QUANTIZE_THREADS;

DEVICE float largest_in_block(float x) {
  __shared__ float of_warp[THREADS / 32];
  x = largest_in_lanes<32>(x);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();
#pragma unroll
  for (float other : of_warp) x = larger(x, other);
  return x;
}

// ---- The smoothing, from a sample of the tokens. A block takes one key-value head.

extern "C" __global__ void __launch_bounds__(SURVEY_THREADS)
    attention8_survey(const __grid_constant__ Arguments args) {
  constexpr u32 SAMPLES = 256, LANES = WIDTH / 8, AT_ONCE = SURVEY_THREADS / LANES;
  enum { KEY, KEY_SQUARE, QUERY_SQUARE, MOMENTS };
  __shared__ float of_warp[SURVEY_THREADS / 32][MOMENTS][WIDTH], means[MOMENTS][WIDTH];
  const u32 batch = blockIdx.x / args.kv_heads, head = blockIdx.x % args.kv_heads;
  const u32 channel = threadIdx.x % LANES * 8;
  admit_next_kernel();

  float sums[MOMENTS][8] = {};
#pragma unroll
  for (u32 pass = 0; pass < SAMPLES / AT_ONCE; ++pass) {
    // Steps of the golden ratio spread evenly, and don't fall in step with an image's rows.
    const u32 sample = pass * AT_ONCE + threadIdx.x / LANES, fraction = (sample + 1) * 0x9E3779B9;
    const u32 query_head = head * args.group() + sample % args.group();
    float k[8], q[8];
    load_8(args.k.at(batch, head, __umulhi(fraction, args.keys)) + channel, k);
    load_8(args.q.at(batch, query_head, __umulhi(fraction, args.queries)) + channel, q);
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

// ---- Keys

// A thread takes one chunk of four tokens.
DEVICE void quantize_keys(const u16* from, u64 stride, u32 tokens, const Smoothing& smoothing,
                          char* tile) {
  constexpr u32 AT_ONCE = THREADS / CHUNKS, ROWS = TILE / AT_ONCE;
  const u32 chunk = threadIdx.x % CHUNKS;
  const auto token = [](u32 row) { return row * AT_ONCE + threadIdx.x / CHUNKS; };

  float x[ROWS][16], mean[16], factor[16], largest = 0;
#pragma unroll
  for (u32 row = 0; row < ROWS; ++row)
    load_chunk(from + min(token(row), tokens - 1) * stride, chunk, x[row]);
  wait_for_previous_kernel();  // The survey, which writes nothing but the smoothing.
  load_chunk(smoothing.key_mean, chunk, mean);
  load_chunk(smoothing.query_factor, chunk, factor);
#pragma unroll
  for (u32 row = 0; row < ROWS; ++row) {
#pragma unroll
    for (u32 i = 0; i < 16; ++i) x[row][i] = __fdividef(x[row][i] - mean[i], factor[i]);
    largest = larger(largest, hadamard(x[row]));
  }
  largest = largest_in_block(largest);
#pragma unroll
  for (u32 row = 0; row < ROWS; ++row)
    *reinterpret_cast<uint4*>(tile + place<WIDTH>(token(row), chunk * 16)) =
        pack_int8(x[row], gain(largest, 127));
  if (threadIdx.x == 0) *reinterpret_cast<float*>(tile + SCALES_AT) = largest / 127;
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
    const u16* token = from + min(first_token + i, tokens - 1) * stride;
    const uint2 bits = __ldg(reinterpret_cast<const uint2*>(token + first_channel));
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

// A block takes the keys or the values of one tile. The values go first, as they needn't wait for
// the survey. Neighbouring blocks take neighbouring heads, which often lie side by side.
extern "C" __global__ void __launch_bounds__(THREADS, 512 / THREADS)
    attention8_quantize(const __grid_constant__ Arguments args) {
  const u32 index = blockIdx.x % (gridDim.x / 2), tiles = args.tiles_of_keys();
  const u32 head = index % args.kv_heads, place = index / args.kv_heads % tiles;
  const u32 batch = index / args.kv_heads / tiles, flat_head = batch * args.kv_heads + head;
  const u32 token = place * TILE, tokens = args.keys - token;
  char* tile = args.tile(flat_head, place);
  admit_next_kernel();
  if (blockIdx.x == index)
    quantize_values(args.v.at(batch, head, token), args.v.token_stride, tokens, tile);
  else
    quantize_keys(args.k.at(batch, head, token), args.k.token_stride, tokens,
                  args.smoothing[flat_head], tile);
}
