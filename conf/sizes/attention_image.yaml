# Attention in image transformers, at 512² to 2048² pixels, with and without text tokens
shapes:
  - 2x24x24x1178x1178x64
  - 2x24x24x4250x4250x64
  - 1x32x32x1024x1024x128
  - 1x32x32x4096x4096x128
  - 1x24x24x4608x4608x128
  - 1x32x32x16384x16384x128
cpu_shapes: [1x2x2x100x100x64, 1x2x2x256x256x128]
params: {causal: false}
