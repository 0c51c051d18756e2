# The linears of an 8B language model (width 4096, MLP 14336), decoding and prefilling
shapes:
  - 1x6144x4096
  - 1x4096x14336
  - 16x6144x4096
  - 16x28672x4096
  - 64x4096x4096
  - 64x4096x14336
  - 128x28672x4096
  - 512x6144x4096
  - 2048x4096x14336
  - 4096x28672x4096
