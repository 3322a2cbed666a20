"""A precision is a ceiling on rounding. Each layer takes the fastest arithmetic under it."""

import math
from collections.abc import Iterable, Mapping, Sequence

from schedules.patterns.arithmetic import Arithmetic, LayerSizes

# The relative error that each precision gives a layer's result, from the widest.
CEILINGS = {"float32": 0.0, "high": 3e-4, "float16": 3e-4, "bfloat16": 2.4e-3, "int8": 1.5e-2}
ERRORS = CEILINGS | {"tf32": CEILINGS["high"]}  # by an arithmetic's kind
# Rounding to a row of length 32,700 and a column of twice that, for each root of the depth.
_INT16_ERROR = 1e-5
_WINOGRAD_AMPLIFIES = {None: 1, 2: 2, 4: 6, 6: 24}
DEEPEST_INT8 = (2**31 - 1) // (255 * 128)  # no input can overflow a total of this many terms
_WORTH_NARROWING = 0.92  # of float32's time, which is also a margin for the model of it


def ceiling_of(name: str, ceilings: Mapping[str, str]) -> str:
    """By the longest of the keys that the layer's name begins with."""
    prefixes = (key for key in ceilings if is_under(name, key))
    return ceilings.get(max(prefixes, key=len, default=""), "float32")


def is_under(name: str, prefix: str) -> bool:
    """Whole parts of a name count: "layer1" is no prefix of "layer10"."""
    return not prefix or f"{name}.".startswith(prefix.removesuffix(".") + ".")


def error_of(arithmetic: Arithmetic, layer: LayerSizes) -> float:
    """About how much it rounds that layer's result."""
    if arithmetic.kind != "int16":
        return ERRORS[arithmetic.kind]
    depth = layer.inputs * (1 if arithmetic.winograd_tile else layer.taps)
    return _INT16_ERROR * math.sqrt(depth) * _WINOGRAD_AMPLIFIES[arithmetic.winograd_tile]


def fastest(
    arithmetics: Sequence[Arithmetic], layer: LayerSizes, ceiling: str, is_calibrated: bool
) -> Arithmetic:
    def is_allowed(arithmetic: Arithmetic) -> bool:
        if arithmetic.kind == "int8" and (
            not is_calibrated or layer.taps * layer.inputs > DEEPEST_INT8
        ):
            return False
        if arithmetic.kind == "float16" and ceiling != "float16":  # no other allows its range
            return False
        return error_of(arithmetic, layer) <= CEILINGS[ceiling]

    return fastest_of(filter(is_allowed, arithmetics))


def fastest_of(arithmetics: Iterable[Arithmetic]) -> Arithmetic:
    def time(arithmetic: Arithmetic) -> float:
        return arithmetic.cycles * (_WORTH_NARROWING if arithmetic.kind == "float32" else 1)

    return min(arithmetics, key=time)
