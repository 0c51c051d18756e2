# The linears of an 8B language model, for 1 and 16 tokens; two small ones on a CPU
shapes: [1x6144x4096, 1x4096x4096, 1x28672x4096, 1x4096x14336,
         16x6144x4096, 16x4096x4096, 16x28672x4096, 16x4096x14336]
cpu_shapes: [1x512x256, 16x512x256]
