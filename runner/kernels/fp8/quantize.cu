// x[M, K] to e4m3 codes and their scales, with one kernel for each kind of scale.
//
// A thread handles pieces of eight neighbouring values. It keeps them in registers from when
// the largest magnitude is sought until they are stored, so that x is read once where it can be.

#include "variant.h"  // K, TYPE, ALIGNED, THREADS, PIECES and KERNEL, from quantize.py.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define DEVICE static __device__ __forceinline__

struct bfloat16 {
  u16 bits;
  operator float() const { return __uint_as_float(bits << 16); }
};

struct float16 {
  u16 bits;
  operator float() const {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
  }
};

using float32 = float;

struct Arguments {
  const TYPE* x;
  u8* codes;
  float* scales;
  // Of `tensor`: a place for each block's largest magnitude.
  float* maxima;
  u64 m;
};

struct alignas(16) Piece {
  TYPE values[8];

  // The values from `at`, with zeros from `end` on.
  void load(const Arguments& args, u64 at, u64 end) {
    *this = {};
    if (ALIGNED && at < end) *this = *reinterpret_cast<const Piece*>(args.x + at);
#pragma unroll
    for (u32 i = 0; i < 8; ++i)
      if (!ALIGNED && at + i < end) values[i] = args.x[at + i];
  }

  float largest(float so_far) const {
#pragma unroll
    for (float value : values) so_far = fmaxf(so_far, fabsf(value));
    return so_far;
  }

  void store(const Arguments& args, u64 at, u64 end, float inverse) const {
    u64 codes = 0;
#pragma unroll
    for (u32 i = 0; i < 8; i += 2) {
      u16 pair;
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
          : "=h"(pair) : "f"(values[i + 1] * inverse), "f"(values[i] * inverse));
      codes |= u64(pair) << 8 * i;
    }
    if (ALIGNED && at < end) *reinterpret_cast<u64*>(args.codes + at) = codes;
#pragma unroll
    for (u32 i = 0; i < 8; ++i)
      if (!ALIGNED && at + i < end) args.codes[at + i] = codes >> 8 * i;
  }
};

// The floor keeps the inverse finite where all values are zero.
DEVICE float scale_for(float largest) { return fmaxf(largest / 448, 0x1p-100f); }

template <u32 LANES> DEVICE float largest_of_lanes(float value) {
#pragma unroll
  for (u32 apart = LANES / 2; apart; apart /= 2)
    value = fmaxf(value, __shfl_xor_sync(~0u, value, apart));
  return value;
}

DEVICE float largest_of_block(float value) {
  __shared__ float of_warps[THREADS / 32];
  value = largest_of_lanes<32>(value);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  return largest_of_lanes<THREADS / 32>(of_warps[threadIdx.x % (THREADS / 32)]);
}

// A block's pieces of a stretch of x.
struct Stretch {
  Piece pieces[PIECES];
  u64 start, end;

  u64 at(u32 i) const { return start + (i * THREADS + threadIdx.x) * 8; }
  Stretch(const Arguments& args, u64 start, u64 end) : start(start), end(end) {
#pragma unroll
    for (u32 i = 0; i < PIECES; ++i) pieces[i].load(args, at(i), end);
  }
  float largest(float so_far) const {
#pragma unroll
    for (const Piece& piece : pieces) so_far = piece.largest(so_far);
    return so_far;
  }
  void store(const Arguments& args, float scale) const {
#pragma unroll
    for (u32 i = 0; i < PIECES; ++i) pieces[i].store(args, at(i), end, 1 / scale);
  }
};

// ---- One scale per row: a block takes a row.

DEVICE void row(const Arguments& args) {
  const Stretch values(args, blockIdx.x * u64(K), (blockIdx.x + 1) * u64(K));
  const float scale = scale_for(largest_of_block(values.largest(0)));
  if (threadIdx.x == 0) args.scales[blockIdx.x] = scale;
  values.store(args, scale);
}

// ---- One scale per 1 × 128, or per 128 × 128 of a weight. Sixteen lanes take 128 values.

template <bool WEIGHT> DEVICE void blocks(const Arguments& args) {
  constexpr u32 STEPS = (K + 127) / 128, ROWS_AT_ONCE = THREADS / 16;
  const u32 step = blockIdx.x % STEPS, column = step * 128 + threadIdx.x % 16 * 8;
  const u64 first_row = u64(blockIdx.x / STEPS) * ROWS_AT_ONCE * PIECES + threadIdx.x / 16;
  const auto row = [&](u32 i) { return first_row + i * ROWS_AT_ONCE; };
  const auto end = [&](u32 i) { return row(i) < args.m ? (row(i) + 1) * K : 0; };
  Piece pieces[PIECES];
#pragma unroll
  for (u32 i = 0; i < PIECES; ++i) pieces[i].load(args, row(i) * K + column, end(i));

  float largest = 0, scale;
  if (WEIGHT) {
#pragma unroll
    for (const Piece& piece : pieces) largest = piece.largest(largest);
    scale = scale_for(largest_of_block(largest));
    if (threadIdx.x == 0) args.scales[blockIdx.x] = scale;
  }
#pragma unroll
  for (u32 i = 0; i < PIECES; ++i) {
    if (!WEIGHT) {
      scale = scale_for(largest_of_lanes<16>(pieces[i].largest(0)));
      if (threadIdx.x % 16 == 0 && end(i))
        args.scales[step * ((args.m + 3) & ~3ull) + row(i)] = scale;
    }
    pieces[i].store(args, row(i) * K + column, end(i), 1 / scale);
  }
}

DEVICE void block(const Arguments& args) { blocks<false>(args); }
DEVICE void weight_block(const Arguments& args) { blocks<true>(args); }

// ---- One scale for all

// The driver gives a cooperative launch a counter. Each block adds to it, and the sum flips its
// top bit.
DEVICE void wait_for_all_blocks() {
  __syncthreads();
  if (threadIdx.x == 0) {
    u32 high, low, before, now;
    asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    const u64 counter = (u64(high) << 32 | low) + 4;
    const u32 share = blockIdx.x ? 1 : (1u << 31) - (gridDim.x - 1);
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;"
                 : "=r"(before) : "l"(counter), "r"(share) : "memory");
    do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
    while ((now ^ before) >> 31 == 0);
  }
  __syncthreads();
}

constexpr u32 STRETCH = THREADS * PIECES * 8;

DEVICE void given_scale(const Arguments& args) {
  Stretch(args, blockIdx.x * u64(STRETCH), args.m * K).store(args, *args.scales);
}

// All of x has to be read before any of it can be stored. The second pass goes backwards, to
// begin with what is still in the cache.
DEVICE void tensor(const Arguments& args) {
  const u64 end = args.m * K, stride = gridDim.x * u64(STRETCH), first = blockIdx.x * u64(STRETCH);
  u64 start = first;
  float largest = 0;
  for (; start < end; start += stride) largest = Stretch(args, start, end).largest(largest);
  largest = largest_of_block(largest);
  if (threadIdx.x == 0) args.maxima[blockIdx.x] = largest;
  wait_for_all_blocks();
  for (u32 i = threadIdx.x; i < gridDim.x; i += THREADS) largest = fmaxf(largest, args.maxima[i]);
  const float scale = scale_for(largest_of_block(largest));
  if (threadIdx.x == 0 && blockIdx.x == 0) *args.scales = scale;
  while (start != first) Stretch(args, start -= stride, end).store(args, scale);
}

extern "C" __global__ void __launch_bounds__(THREADS) quantize_fp8(const Arguments args) {
  KERNEL(args);
}
