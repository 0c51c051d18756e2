// How queries and keys become int8.
//
// int8 is finer than e4m3 as long as no channel stands out. So the keys lose their mean, the
// channels are balanced between queries and keys, and each 16 channels are mixed by a Hadamard
// transform. None of that changes the softmax.

constexpr u32 CHUNKS = WIDTH / 16;  // Of a token, each with 16 channels.

// A chunk has eight channels from each half, so that neighbouring threads read neighbouring bytes.
DEVICE u32 channel_of(u32 chunk, u32 i) { return i / 8 * (WIDTH / 2) + chunk * 8 + i % 8; }

DEVICE void load_8(const u16* from, float* to) {
  const uint4 bits = __ldg(reinterpret_cast<const uint4*>(from));
  const u32 pairs[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (u32 i = 0; i < 8; ++i) to[i] = unpack_bf16(pairs[i / 2], i % 2);
}

DEVICE void load_chunk(const u16* token, u32 chunk, float (&x)[16]) {
  load_8(token + channel_of(chunk, 0), x);
  load_8(token + channel_of(chunk, 8), x + 8);
}

DEVICE void load_chunk(const float* channels, u32 chunk, float (&x)[16]) {
#pragma unroll
  for (u32 i = 0; i < 16; i += 4) load_4_floats(channels + channel_of(chunk, i), x + i);
}

// Multiplies inner products by 16, and returns the largest magnitude.
DEVICE float hadamard(float (&x)[16]) {
#pragma unroll
  for (u32 gap = 1; gap < 16; gap *= 2)
#pragma unroll
    for (u32 i = 0; i < 16; ++i)
      if (!(i & gap)) {
        const float a = x[i], b = x[i + gap];
        x[i] = a + b, x[i + gap] = a - b;
      }
  float largest = 0;
#pragma unroll
  for (float value : x) largest = larger(largest, fabsf(value));
  return largest;
}

template <u32 LANES> DEVICE float largest_in_lanes(float x) {
#pragma unroll
  for (u32 gap = 1; gap < LANES; gap *= 2) x = larger(x, __shfl_xor_sync(~0u, x, gap));
  return x;
}

// What takes `largest` to `limit`. Anything too small for that becomes zero.
DEVICE float gain(float largest, float limit) {
  return largest > 1e-30f ? __fdividef(limit, largest) : 0;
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
