# Sequence lengths from 32 to 4096; up to 256 on a CPU
shapes: [32, 64, 128, 256, 512, 1024, 2048, 4096]
cpu_shapes: [32, 64, 128, 256]
