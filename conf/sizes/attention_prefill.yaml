# Causal attention of an 8B language model that reads its prompt
shapes:
  - 16x32x8x512x512x128
  - 4x32x8x2048x2048x128
  - 4x32x8x4096x4096x128
  - 1x32x8x16384x16384x128
cpu_shapes: [2x4x1x64x64x128, 1x4x1x256x256x128]
params: {causal: true}
