"""Patterns for `Call.expect` that count the launches of low-precision GEMMs."""

# Inductor names its kernels after the operators near them, matmul and attention included.
NOT_INDUCTOR = r"^(?!triton_).*"
#: Ours, CUTLASS's or cuBLAS's, whose nvjet kernels spell each operand's type. q is E4M3.
FP8_GEMM = (
    NOT_INDUCTOR
    + r"(fp8_gemm_hopper|nvjet_(sm\d+_)?qq|gemm_\w*(?<!u)e4m3|gemm_f8_f8|cutlass.*float_e4m3)"
)
#: Untested: these names need a Blackwell card.
FP4_GEMM = NOT_INDUCTOR + r"(nvjet_(sm\d+_)?oo|gemm\w*(ue4m3x|e2m1))"
