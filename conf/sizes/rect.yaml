# Three rectangular GEMMs
shapes: [4096x1024x4096, 8192x4096x8192, 2048x8192x2048]
