// What both kernels take. kernel.py fills it in.

struct Weight {
  const char* codes;
  const float* scales;
  const u16* bias;
  u32 n, scale_stride;
};

struct Product {
  Weight weights[3];
  u32 m, k;
  u16* outputs[3];

  // Says which weight a row belongs to, and makes it that weight's own. Each fills whole blocks.
  template <u32 BLOCK> u32 locate(u32& row) const {
    u32 weight = 0;
    for (; row >= weights[weight].n; ++weight) row -= (weights[weight].n + BLOCK - 1) / BLOCK * BLOCK;
    return weight;
  }
};
