# Square GEMMs from 512 to 8192; smaller on a CPU
shapes: [512, 1024, 2048, 4096, 8192]
cpu_shapes: [128, 256, 512]
