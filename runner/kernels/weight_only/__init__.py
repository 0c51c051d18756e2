"""A GEMM of bf16 activations with FP8 or NVFP4 weights."""
