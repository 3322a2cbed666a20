"""The discrete Fourier transform along one axis, as the sum that defines it.

A complex operand is two tensors. A complex result has a new first axis: its real part, and then its
imaginary part.
"""

import math

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.requirements import Requirement, check_same_dtype, require, require_shape
from topi_ext.language.sizes import Size, as_index, shape_of, simplified
from topi_ext.language.stage import Role, stage
from topi_ext.scalars.arithmetic import constant, mul
from topi_ext.tensor.movement import replaced

SCALINGS = ("none", "root", "length")  # what the sum is divided by
LONGEST = 2**30  # so that the square of a position fits 64 bits


def fourier(
    real: te.Tensor,
    imaginary: te.Tensor | None = None,
    *,
    axis: int,
    is_inverse: bool = False,
    scaling: str = "none",
    is_one_sided: bool = False,
) -> te.Tensor:
    """As `torch.fft.fft`, or `ifft`. One-sided, it takes real data, as `rfft` and `ihfft` do."""
    _check(real, imaginary, axis, scaling)
    if is_one_sided and imaginary is not None:
        raise ValueError("fourier: a one-sided transform takes real data")
    shape = shape_of(real)
    length = shape[axis]

    def element(part: Expr, *at: Expr) -> Expr:
        k = over(length)
        own = replaced(at, axis, k.var)
        cos, sin = _root(at[axis] * k.var, length, is_inverse, dtype_of(real))
        term = mul(real(*own), tirx.Select(part.equal(0), cos, sin))
        if imaginary is not None:
            term += mul(imaginary(*own), tirx.Select(part.equal(0), -sin, cos))
        return te.sum(term * scale(length, scaling, dtype_of(real)), axis=k)

    return stage(
        [2, *replaced(shape, axis, length // 2 + 1 if is_one_sided else length)],
        element,
        "fourier",
        Role.FOURIER,
        requires=_requirements(real, imaginary, length),
        axis=axis,
        is_inverse=is_inverse,
        scaling=scaling,
        is_one_sided=is_one_sided,
        is_complex=imaginary is not None,
    )


def fourier_to_real(
    real: te.Tensor,
    imaginary: te.Tensor,
    *,
    axis: int,
    length: Size,
    is_inverse: bool = True,
    scaling: str = "none",
) -> te.Tensor:
    """As `torch.fft.irfft`, or `hfft`, of the first `length // 2 + 1` terms of a symmetric line."""
    _check(real, imaginary, axis, scaling)
    shape = shape_of(real)
    terms = simplified(length // 2 + 1)
    dtype = dtype_of(real)

    def element(*at: Expr) -> Expr:
        k = over(terms)
        own = replaced(at, axis, k.var)
        cos, sin = _root(at[axis] * k.var, length, is_inverse, dtype)
        is_own_mirror = te.any(k.var.equal(0), (2 * k.var).equal(as_index(length)))
        first = mul(real(*own), cos)
        term = tirx.Select(is_own_mirror, first, (first - mul(imaginary(*own), sin)) * 2)
        return te.sum(term * scale(length, scaling, dtype), axis=k)

    halved = require_shape(real, replaced(shape, axis, terms), "fourier: half a spectrum")
    return stage(
        replaced(shape, axis, length),
        element,
        "fourier",
        Role.FOURIER,
        requires=[*halved, *_requirements(real, imaginary, length)],
        axis=axis,
        is_inverse=is_inverse,
        scaling=scaling,
        gives_real=True,
    )


def scale(length: Size, scaling: str, dtype: str) -> Expr:
    if isinstance(length, int):
        return constant(max(length, 1) ** (-SCALINGS.index(scaling) / 2), dtype)
    divisors = constant(1, "float64"), tirx.sqrt(length.astype("float64")), length.astype("float64")
    return (1 / divisors[SCALINGS.index(scaling)]).astype(dtype)


def _root(power: Expr, length: Size, is_inverse: bool, dtype: str) -> tuple[Expr, Expr]:
    """Whole turns are taken off in integers, which is exact."""
    size = as_index(length or 1 if isinstance(length, int) else length)
    turn = constant(math.tau if is_inverse else -math.tau, "float64")
    angle = turn * tirx.truncmod(power, size).astype("float64") / size.astype("float64")
    return tirx.cos(angle).astype(dtype), tirx.sin(angle).astype(dtype)


def _check(real: te.Tensor, imaginary: te.Tensor | None, axis: int, scaling: str) -> None:
    check_same_dtype("fourier", real=real, imaginary=imaginary)
    if dtype_of(real) not in ("float32", "float64"):
        raise TypeError(f"fourier: the data must be float32 or float64, not {dtype_of(real)}")
    if not 0 <= axis < real.ndim:
        raise ValueError(f"fourier: there is no axis {axis} in data with {real.ndim} dimensions")
    if scaling not in SCALINGS:
        raise ValueError(f"fourier: scaling must be one of {SCALINGS}, not {scaling!r}")


def _requirements(real: te.Tensor, imaginary: te.Tensor | None, length: Size) -> list[Requirement]:
    message = f"fourier: a transform takes 1 to {LONGEST} points, not {length}"
    fits = require(te.all(as_index(length) >= 1, as_index(length) <= LONGEST), message)
    if imaginary is None:
        return fits
    return fits + require_shape(imaginary, shape_of(real), "fourier: the imaginary part")
