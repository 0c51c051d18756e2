"""Arithmetic on sizes. Triton has it too, and is slow to import."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
