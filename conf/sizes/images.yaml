# Image sizes, as width x height
shapes: [1024, 2048]
cpu_shapes: [64]
