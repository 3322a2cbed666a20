"""Between float32 and the bits of a 16-bit float: to the nearest, ties to even, and NaN kept.

Each takes a scalar or a vector. No sum overflows in an arm that is selected.
"""

from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr
from tvm.target import Target

from schedules.targets import architecture_of, features_of
from topi_ext.language.expressions import dtype_of, let

BITS = "uint16"

_SIGN = 0x8000
_BFLOAT16_NAN = 0x7FC00000  # as a float32
_FLOAT16_NAN = 0x7E00
_FLOAT16_INFINITY = 0x7C00
_FLOAT16_LEAST_NORMAL = 0x0400
_FLOAT16_DROPPED_BITS = 13  # of float32's mantissa
_FLOAT16_REBIAS = (127 - 15) << 23  # from its exponent's bias to float32's
_FLOAT16_STEP = 2.0**-24  # between its subnormal numbers; float32 has this step from 0.5 to 1
_FLOAT16_OVERFLOW = 0x47800000  # 65536.0
_FLOAT32_HALF = 0x3F000000  # 0.5
_FLOAT32_INFINITY = 0x7F800000
_FLOAT32_MAGNITUDE = 0x7FFFFFFF


def with_element(dtype: str, element: str) -> str:
    """The type with as many lanes as `dtype`, each an `element`."""
    _, times, lanes = dtype.partition("x")
    return element + times + lanes


@dataclass(frozen=True)
class Conversions:
    has_float16: bool  # whether an instruction converts it
    is_gpu: bool = False  # whose instructions are reached through `cuda/intrinsics.py`

    @classmethod
    def on(cls, target: Target) -> "Conversions":
        if target.kind.name != "llvm":
            return cls(has_float16=True, is_gpu=True)
        return cls(architecture_of(target) == "aarch64" or "f16c" in features_of(target))

    def widened(self, bits: Expr, dtype: str) -> Expr:
        if dtype == "bfloat16":
            word = _cast("uint32", bits)
            return _read_as("float32", word << _like(16, word))
        if self.is_gpu:
            return tirx.call_pure_extern("float32", "topi_from_half", bits)
        if self.has_float16:
            return _cast("float32", _read_as("float16", bits))
        return _read_as("float32", let([_cast("int32", bits)], _from_float16))

    def rounded(self, value: Expr, dtype: str) -> Expr:
        if dtype == "bfloat16":
            return _cast(BITS, let([value], _to_bfloat16))
        if self.is_gpu:
            return tirx.call_pure_extern(BITS, "topi_to_half", value)
        if self.has_float16:
            return _read_as(BITS, _cast("float16", value))
        return _cast(BITS, let([_read_as("int32", value)], _to_float16))


def _to_bfloat16(value: Expr) -> Expr:
    word = _read_as("int32", value)
    kept = tirx.Select(tirx.EQ(value, value), _carried(word, 16), _like(_BFLOAT16_NAN, word))
    return _read_as("uint32", kept) >> _like(16, _read_as("uint32", word))


def _to_float16(word: Expr) -> Expr:
    def number(value: int) -> Expr:
        return _like(value, word)

    size = word & number(_FLOAT32_MAGNITUDE)
    rebiased = size - number(_FLOAT16_REBIAS)
    normal = _carried(rebiased, _FLOAT16_DROPPED_BITS) >> number(_FLOAT16_DROPPED_BITS)
    small = _read_as("float32", size)
    subnormal = _read_as("int32", small + _like(0.5, small)) - number(_FLOAT32_HALF)
    is_normal = rebiased >= number(_FLOAT16_LEAST_NORMAL << _FLOAT16_DROPPED_BITS)
    is_nan = size > number(_FLOAT32_INFINITY)
    finite = tirx.Select(is_normal, normal, subnormal)
    beyond = tirx.Select(is_nan, number(_FLOAT16_NAN), number(_FLOAT16_INFINITY))
    sign = (word >> number(16)) & number(_SIGN)
    return tirx.Select(size < number(_FLOAT16_OVERFLOW), finite, beyond) | sign


def _from_float16(half: Expr) -> Expr:
    def number(value: int) -> Expr:
        return _like(value, half)

    size = half & number(_SIGN - 1)
    moved = size << number(_FLOAT16_DROPPED_BITS)
    steps = _cast("float32", size)
    subnormal = _read_as("int32", steps * _like(_FLOAT16_STEP, steps))
    is_normal = size >= number(_FLOAT16_LEAST_NORMAL)
    finite = tirx.Select(is_normal, moved + number(_FLOAT16_REBIAS), subnormal)
    beyond = moved | number(_FLOAT32_INFINITY)
    sign = tirx.Select(half >= number(_SIGN), number(~_FLOAT32_MAGNITUDE), number(0))
    return tirx.Select(size < number(_FLOAT16_INFINITY), finite, beyond) | sign


def _carried(word: Expr, dropped: int) -> Expr:
    """`word`, plus what makes dropping its lowest bits round to the nearest, and a tie to even."""
    is_odd = (word >> _like(dropped, word)) & _like(1, word)
    return word + (is_odd + _like((1 << (dropped - 1)) - 1, word))


def _like(number: float, value: Expr) -> Expr:
    element, _, lanes = dtype_of(value).partition("x")
    scalar = tirx.const(number, element)
    return tirx.Broadcast(scalar, int(lanes)) if lanes else scalar


def _cast(element: str, value: Expr) -> Expr:
    return tirx.Cast(with_element(dtype_of(value), element), value)


def _read_as(element: str, value: Expr) -> Expr:
    return tirx.call_intrin(with_element(dtype_of(value), element), "tirx.reinterpret", value)
