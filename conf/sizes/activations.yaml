# Activation matrices, rows × columns, from 128×1024 to 32768×12288; smaller on a CPU
shapes: [128x1024, 1024x4096, 4096x4096, 16384x8192, 32768x12288]
cpu_shapes: [128x1024, 512x2048]
