// From codes to the bf16 pairs that the tensor cores take from a thread.
//
// For each 16 values of K, thread 4g + t of a warp holds four pairs: columns 2t and 2t + 1 of the
// warp's rows g and g + 8, then the same eight columns on.
//
// The bits of a small float, placed in a bf16, read as a fixed share of its value, subnormals
// included: 2^-120 for E4M3, and 2^-126 for E2M1. One product restores it, exactly.

// arrangement.py stores block scales times 2^118. With 2^126, the largest would overflow.
constexpr float LEFT_TO_SCALE = IS_FP4 ? 256 : 1;

// Picks a word's low or high two bytes, each followed by eight copies of its sign.
DEVICE u32 fp8_bytes(bool high) { return high ? 0xB3A2 : 0x9180; }

DEVICE u32 fp8_pair(u32 word, u32 bytes) {
  constexpr u32 TWO_TO_THE_120 = (127 + 120) * 0x00800080u;
  return times_bf16(pick_bytes(word, bytes) << 4 & 0x87F087F0, TWO_TO_THE_120);
}

// Where half a piece has the words for each of a tile's 128 threads.
DEVICE u32 nvfp4_codes_at(u32 thread) { return thread * 16; }
DEVICE u32 nvfp4_scales_at(u32 thread) { return 2048 + thread / 4 * 8; }

// The four pairs of word i. arrangement.py has put each bit where few operations bring it home.
DEVICE void nvfp4_pairs(u32* pairs, const u32 (&words)[4], const u32 (&scales)[2], u32 i) {
  const u32 word = words[i], turned = __funnelshift_r(scales[i / 2], scales[i / 2], i % 2 * 8);
  const u32 factors = merge(turned, 0x70007000, 0x0FF00FF0);
  const u32 bits[4] = {word, word << 3, word << 6, (word >> 10 & 0x001B001B) * 0x4108};
#pragma unroll
  for (u32 j = 0; j < 4; ++j) pairs[j] = times_bf16(bits[j] & 0x81C081C0, half_twice(factors, j % 2));
}

// Expands half a piece from shared memory.
struct Expander {
  u32 codes_at, scales_at, bytes;

  explicit Expander(u32 thread) {
    const u32 row = thread / 32 * 16 + thread % 32 / 4;
    codes_at = IS_FP4 ? nvfp4_codes_at(thread) : swizzle<LINE>(row * LINE) + thread % 4 / 2 * 4;
    scales_at = nvfp4_scales_at(thread);
    bytes = fp8_bytes(thread % 2);
  }

  void expand(u32 (&pairs)[16], u32 piece, u32 half) const {
    IS_FP4 ? from_nvfp4(pairs, piece + half * PIECE_BYTES / 2) : from_fp8(pairs, piece, half);
  }

  void from_fp8(u32 (&pairs)[16], u32 piece, u32 half) const {
#pragma unroll
    for (u32 i = 0; i < 16; ++i) {
      u32 word[1];
      load_words(word, piece + (codes_at ^ (4 * half + i / 4) * 16) + i % 2 * 8 * LINE + i / 2 % 2 * 8);
      pairs[i] = fp8_pair(word[0], bytes);
    }
  }

  void from_nvfp4(u32 (&pairs)[16], u32 from) const {
    u32 words[4], scales[2];
    load_words(words, from + codes_at);
    load_words(scales, from + scales_at);
#pragma unroll
    for (u32 i = 0; i < 4; ++i) nvfp4_pairs(pairs + 4 * i, words, scales, i);
  }
};
