"""Floats as small integers: in steps that are fixed for each channel, or found for each row."""

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, let, over
from topi_ext.language.sizes import Size, shape_of, volume
from topi_ext.language.stage import Role, stage
from topi_ext.scalars.arithmetic import constant, like
from topi_ext.tensor.movement import broadcast_read

# A float32 this large has no fraction, so adding it rounds, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23
# The length of a row once it is rounded. No element can then exceed 16 bits, and by Cauchy and
# Schwarz its product with a column is at most this times that column's length.
ROW_LENGTH = 32_700
_LEAST_SQUARE = 1e-37  # smaller ones underflow, so each term counts for at least this


def to_steps(data: te.Tensor, inverse_step: te.Tensor, zero_point: int, dtype: str) -> te.Tensor:
    """The nearest number of steps, plus `zero_point`, clamped. NaN is the least."""
    limits = np.iinfo(dtype)

    def clamped(value: Expr) -> Expr:
        low, high = (like(_ROUNDER + limit, value) for limit in (limits.min, limits.max))
        above = tirx.Select(value > low, value, low)
        return let([above], lambda v: tirx.Select(v < high, v, high))

    def element(*at: Expr) -> Expr:
        steps = data(*at) * broadcast_read(inverse_step, at) + constant(
            _ROUNDER + zero_point, "float32"
        )
        return _low_bits(let([steps], clamped), dtype)

    return stage(data.shape, element, "to_steps")


def widen(data: te.Tensor, step: te.Tensor | None = None, zero_point: int = 0) -> te.Tensor:
    """Narrow data as float32: less its `zero_point`, and times each channel's `step`."""

    def element(*at: Expr) -> Expr:
        value = data(*at).astype("float32")
        value = value - like(zero_point, value) if zero_point else value
        return value if step is None else value * step(at[-1])

    return stage(data.shape, element, "widen")


def round_rows(rows: te.Tensor, row_axes: int) -> tuple[te.Tensor, te.Tensor]:
    """Each row as int16 of length `ROW_LENGTH`, and its step. The first axes number the rows."""
    shape = shape_of(rows)
    depth = shape[row_axes:]

    def energy(*at: Expr) -> Expr:
        k = [over(size) for size in depth]
        return te.sum(let([rows(*at, *k)], lambda value: value * value), axis=k)

    energies = stage(shape[:row_axes], energy, "energies")
    steps = stage(
        energies.shape, lambda *at: step_for(energies(*at), volume(depth)), "steps", Role.TABLE
    )
    inverses = stage(
        steps.shape, lambda *at: constant(1, "float32") / steps(*at), "inverses", Role.TABLE
    )
    rounded = stage(
        shape, lambda *at: as_int16(rows(*at), inverses(*at[:row_axes])), "rounded", Role.TABLE
    )
    return rounded, steps


def step_for(energy: Expr, terms: Size) -> Expr:
    """For a row whose squares add up to `energy`. If that overflows, the row's results are NaN."""
    return tirx.sqrt(energy + like(terms * _LEAST_SQUARE, energy)) * like(1 / ROW_LENGTH, energy)


def as_int16(value: Expr, inverse_step: Expr) -> Expr:
    return _low_bits(value * inverse_step + like(_ROUNDER, value), "int16")


def _low_bits(rounded: Expr, dtype: str) -> Expr:
    assert dtype_of(rounded) == "float32"
    return tirx.reinterpret("int32", rounded).astype(dtype)
