"""What each kind of card can do in a clock. Reports read this too, so it must not load torch."""

from __future__ import annotations

# Dense operations per clock per SM. Only the sm_90 row has been checked on hardware.
_COLUMNS = ("fp64", "fp32", "tf32", "fp16", "fp8", "int8", "nvfp4")
_PER_CLOCK = {
    (8, 0): (128, 128, 1024, 2048, None, 4096, None),
    (8, 6): (4, 256, 512, 1024, None, 2048, None),
    (8, 9): (4, 256, 512, 1024, 2048, 2048, None),
    (9, 0): (256, 256, 2048, 4096, 8192, 8192, None),
    (10, 0): (128, 256, 4096, 8192, 16384, 16384, 32768),
    (12, 0): (4, 256, 512, 1024, 2048, 2048, 4096),
}
_SAME_RATE_AS = {"bf16": "fp16", "fp16_acc16": "fp16", "fp8_fast": "fp8"}
#: GeForce cards run these at half rate, because they accumulate in fp32.
_HALVED_ON_GEFORCE = ("tf32", "fp16", "bf16", "fp8", "fp8_fast")
#: Sold with tensor cores cut down by an amount that the architecture doesn't tell.
_CUT_DOWN = ("H20", "H800", "A10", "A10G", "L40", "L20", "L2")


def operations_per_clock(capability: tuple[int, int], card: str, precision: str) -> int | None:
    """Per SM. None for a card or a precision that the table doesn't know."""
    if "+" in precision:  # A mix, as in int8+fp8, can't pass the faster of its parts.
        parts = (operations_per_clock(capability, card, part) for part in precision.split("+"))
        return max(filter(None, parts), default=None)
    if capability not in _PER_CLOCK or any(word in _CUT_DOWN for word in card.split()):
        return None
    rates = dict(zip(_COLUMNS, _PER_CLOCK[capability], strict=True))
    rate = rates.get(_SAME_RATE_AS.get(precision, precision))
    # From sm_120, FP8 has a block-scaled instruction that runs at the full rate.
    is_halved = precision in _HALVED_ON_GEFORCE and not (
        capability >= (12, 0) and "fp8" in precision
    )
    return rate // 2 if rate and "GeForce" in card and is_halved else rate
