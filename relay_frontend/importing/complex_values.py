"""A complex tensor as two real ones, and arithmetic on them. No kernel sees a complex type."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from relay_frontend.importing import reshaping, slicing
from relay_frontend.importing.builder import Builder
from relay_frontend.importing.tensors import Operand, Tensor, dtype_of, is_tensor, rank_of, shape_of
from relay_frontend.op import movement
from topi_ext.tensor.elementwise import broadcast_shape


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imaginary: Tensor
    pairs: Tensor | None = None  # both, along a last axis, if they were made so


Value: TypeAlias = Complex | Operand | complex


def from_pairs(builder: Builder, pairs: Tensor) -> Complex:
    """As `torch.view_as_complex`."""
    real, imaginary = (slicing.select(builder, pairs, -1, part) for part in (0, 1))
    return Complex(real, imaginary, pairs)


def from_planes(builder: Builder, planes: Tensor) -> Complex:
    """From both parts along a first axis."""
    real, imaginary = (slicing.select(builder, planes, 0, part) for part in (0, 1))
    return Complex(real, imaginary, builder.permute(planes, [*range(1, rank_of(planes)), 0]))


def as_pairs(builder: Builder, z: Complex) -> Tensor:
    """As `torch.view_as_real`. In memory each part stays whole, until a reader needs otherwise."""
    if z.pairs is not None:
        return z.pairs
    planes = (reshaping.unsqueeze(builder, part, 0) for part in (z.real, z.imaginary))
    return builder.permute(
        builder.emit(movement.concat(*planes, axis=0)), [*range(1, rank_of(z.real) + 1), 0]
    )


def is_complex(value: Value) -> bool:
    return isinstance(value, Complex | complex)


def parts_of(value: Value) -> tuple[Operand, Operand]:
    if isinstance(value, Complex):
        return value.real, value.imaginary
    return (value.real, value.imag) if isinstance(value, complex) else (value, 0)


def joined(builder: Builder, real: Operand, imaginary: Operand) -> Complex:
    """Both in the result's dtype, and broadcast to one shape. At least one is a tensor."""
    shapes = [shape_of(part) for part in (real, imaginary) if is_tensor(part)]
    shape, _ = broadcast_shape(shapes, "complex")

    def whole(part: Operand) -> Tensor:
        return (
            builder.expand(builder.cast(part), shape)
            if is_tensor(part)
            else builder.full(shape, part)
        )

    return Complex(whole(real), whole(imaginary))


def as_complex(builder: Builder, value: Value) -> Complex:
    """In the result's precision."""
    if isinstance(value, Complex) and dtype_of(value.real) == builder.dtype:
        return value
    real, imaginary = parts_of(value)
    return joined(builder, real if is_tensor(real) else builder.full((), real), imaginary)


def conjugate(builder: Builder, z: Complex) -> Complex:
    return Complex(z.real, builder.apply("neg", z.imaginary))


def add(builder: Builder, a: Value, b: Value, function: str = "add") -> Complex:
    """`function` may be "sub"."""
    (p, q), (r, s) = parts_of(a), parts_of(b)
    imaginary = builder.apply(function, q, s) if is_complex(b) else q
    return joined(builder, builder.apply(function, p, r), imaginary)


def product(builder: Builder, a: Value, b: Value, times: Callable[..., Tensor]) -> Complex:
    """For any `times` that is linear in each of its two real operands."""
    (p, q), (r, s) = parts_of(a), parts_of(b)
    if not is_complex(b):
        return Complex(times(p, r), times(q, r))
    if not is_complex(a):
        return Complex(times(p, r), times(p, s))
    real = builder.apply("sub", times(p, r), times(q, s))
    (p, q), (r, s) = (parts_of(_viewed_again(builder, z)) for z in (a, b))
    return Complex(real, builder.apply("add", times(p, s), times(q, r)))


def _viewed_again(builder: Builder, z: Value) -> Value:
    """A view that two kernels share is copied out, but each reads one of its own in place."""
    return from_pairs(builder, z.pairs) if isinstance(z, Complex) and z.pairs is not None else z


def multiply(builder: Builder, a: Value, b: Value) -> Complex:
    return product(builder, a, b, lambda x, y: builder.apply("mul", x, y))


def divide(builder: Builder, a: Value, b: Value) -> Complex:
    """The divisor is scaled first, so that its square neither overflows nor vanishes."""
    apply = builder.apply
    if not is_complex(b):
        return joined(builder, *(apply("div", part, b) for part in parts_of(a)))
    divisor = as_complex(builder, b)
    c, d = divisor.real, divisor.imaginary
    largest = apply("maximum", apply("abs", c), apply("abs", d))
    is_infinite = apply("isinf", largest)

    def scaled(part: Tensor) -> Tensor:
        is_all = apply("logical_and", is_infinite, apply("isinf", part), dtype="bool")
        return apply("where", is_all, apply("sign", part), apply("div", part, largest))

    unit = Complex(scaled(c), scaled(d))
    norm = apply("add", apply("mul", unit.real, c), apply("mul", unit.imaginary, d))
    above = multiply(builder, a, conjugate(builder, unit))
    is_zero = apply("eq", largest, 0)
    quotients = (
        apply("where", is_zero, apply("div", own, largest), apply("div", part, norm))
        for own, part in zip(parts_of(a), parts_of(above), strict=True)
    )
    return Complex(*quotients)


def magnitude(builder: Builder, z: Complex) -> Tensor:
    """Squares of float32 fit float64, where they take a few vector instructions."""
    apply = builder.apply
    if dtype_of(z.real) == "float64":
        return apply("hypot", z.real, z.imaginary)
    squares = (apply("mul", part, part, dtype="float64") for part in parts_of(z))
    root = apply("sqrt", apply("add", *squares, dtype="float64"), dtype="float64")
    is_infinite = apply("logical_or", *(apply("isinf", part) for part in parts_of(z)), dtype="bool")
    return apply("where", is_infinite, math.inf, root)


def angle(builder: Builder, z: Complex) -> Tensor:
    return builder.apply("atan2", z.imaginary, z.real)


def polar(builder: Builder, radius: Tensor, turn: Tensor) -> Complex:
    apply = builder.apply
    return Complex(*(apply("mul", radius, apply(wave, turn)) for wave in ("cos", "sin")))


def exp(builder: Builder, z: Complex) -> Complex:
    """A real number stays real, even if it overflows. From minus infinity, any angle gives 0."""
    apply = builder.apply
    turn = apply("where", apply("eq", z.real, -math.inf), 0, z.imaginary)
    result = polar(builder, apply("exp", z.real), turn)
    is_real = apply("eq", z.imaginary, 0)
    return Complex(result.real, apply("where", is_real, z.imaginary, result.imaginary))


def times_i(builder: Builder, z: Complex) -> Complex:
    return Complex(builder.apply("neg", z.imaginary), z.real)


def over_i(builder: Builder, z: Complex) -> Complex:
    return Complex(z.imaginary, builder.apply("neg", z.real))


def sinh(builder: Builder, z: Complex) -> Complex:
    return _with_waves(builder, z, "sinh", "cosh")


def cosh(builder: Builder, z: Complex) -> Complex:
    return _with_waves(builder, z, "cosh", "sinh")


def _with_waves(builder: Builder, z: Complex, with_cosine: str, with_sine: str) -> Complex:
    """A real number stays real, even if it overflows."""
    apply = builder.apply
    real = apply("mul", apply(with_cosine, z.real), apply("cos", z.imaginary))
    imaginary = apply("mul", apply(with_sine, z.real), apply("sin", z.imaginary))
    return Complex(real, apply("where", apply("eq", z.imaginary, 0), 0, imaginary))


def tanh(builder: Builder, z: Complex) -> Complex:
    """In a form where nothing overflows, and nothing cancels near a pole."""
    apply = builder.apply
    slope = apply("tanh", z.real)
    cosine, sine = (apply(wave, z.imaginary) for wave in ("cos", "sin"))
    secant = apply("reciprocal", apply("cosh", z.real))
    across, along = apply("mul", cosine, secant), apply("mul", sine, secant)
    norm = apply("add", apply("mul", slope, slope), apply("mul", across, across))
    return Complex(apply("div", slope, norm), apply("div", apply("mul", across, along), norm))


def log(builder: Builder, z: Complex) -> Complex:
    return Complex(builder.apply("log", magnitude(builder, z)), angle(builder, z))


def sqrt(builder: Builder, z: Complex) -> Complex:
    """The larger part comes from a sum that does not cancel, and the other from that."""
    apply = builder.apply
    halves = (apply("mul", x, 0.5) for x in (magnitude(builder, z), apply("abs", z.real)))
    large = apply("sqrt", apply("add", *halves))
    quotient = apply("div", apply("abs", z.imaginary), apply("mul", large, 2))
    small = apply("where", apply("eq", large, 0), 0, quotient)
    is_left = apply("lt", z.real, 0)
    imaginary = apply("copysign", apply("where", is_left, large, small), z.imaginary)
    return Complex(apply("where", is_left, small, large), imaginary)
