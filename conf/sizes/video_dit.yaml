# The inputs of a video DiT block's four linears, for nvfp4_pack
shapes: []
params:
  width: 960
  height: 544
  frames: 124
  text_tokens: 93
  spatial_stride: 32 # Pixels per token each way: a 16× autoencoder, then 2×2 patches
  temporal_stride: 4 # Frames per latent frame, after the first
  hidden: 5120 # Enters the QKV projection and the MLP
  attention: 5120 # Heads × head size; enters the attention's output projection
  mlp: 13824 # Enters the MLP's second linear
