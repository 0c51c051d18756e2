# One prompt of 512 tokens; of 32 on a CPU
shapes: [1x512]
cpu_shapes: [1x32]
