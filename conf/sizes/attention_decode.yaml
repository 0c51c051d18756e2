# Attention of an 8B language model that writes one token, and sees all earlier ones
shapes:
  - 1x32x8x1x4096x128
  - 1x32x8x1x32768x128
  - 16x32x8x1x4096x128
  - 64x32x8x1x2048x128
cpu_shapes: [1x4x1x1x256x128, 4x4x1x1x128x128]
params: {causal: false}
