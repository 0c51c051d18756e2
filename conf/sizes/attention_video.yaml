# Attention in video transformers: to the text, and among all of a clip's tokens
shapes:
  - 1x12x12x32760x512x128
  - 1x12x12x32760x32760x128
  - 1x30x30x17776x17776x64
cpu_shapes: [1x2x2x500x64x128, 1x2x2x500x500x64]
params: {causal: false}
