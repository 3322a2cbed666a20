"""Operators whose every element is one of their input's, at a position that a formula gives."""

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.requirements import Requirement, require
from topi_ext.language.sizes import (
    Shape,
    Size,
    as_index,
    greatest,
    least,
    same,
    shape_of,
    shape_text,
)
from topi_ext.language.stage import stage
from topi_ext.tensor.movement import replaced


def roll(data: te.Tensor, shifts: Shape) -> te.Tensor:
    """The elements moved on by a shift along each axis, and those at the end to the start."""
    shape = shape_of(data)

    def source(i: Expr, shift: Size, size: Size) -> Expr:
        return i if same(shift, 0) else _wrapped(i - shift % greatest(size, 1), size)

    return stage(shape, lambda *at: data(*map(source, at, shifts, shape)), "roll")


def extend(data: te.Tensor, before: Shape, after: Shape, mode: str) -> te.Tensor:
    """A border made of the data, as `F.pad` makes it: "reflect", "replicate" or "circular"."""
    if mode not in _BORDERS:
        raise ValueError(f"pad: mode must be one of {', '.join(_BORDERS)}, not {mode!r}")
    old = shape_of(data)
    shape = [a + size + b for a, size, b in zip(before, old, after, strict=True)]
    axes = [i for i in range(data.ndim) if not (same(before[i], 0) and same(after[i], 0))]
    requires = list[Requirement]()
    for axis in axes:
        widest = greatest(before[axis], after[axis])
        needed = {"reflect": widest + 1, "replicate": 1, "circular": widest}[mode]
        fits = te.all(as_index(old[axis]) >= needed, as_index(shape[axis]) >= 0)
        widths = shape_text((before[axis], after[axis]))
        message = f"pad: axis {axis} of {shape_text(old)} is too short for {widths} in mode {mode}"
        requires += require(fits, message)

    def element(*at: Expr) -> Expr:
        moved = {axis: _BORDERS[mode](at[axis] - before[axis], old[axis]) for axis in axes}
        return data(*(moved.get(axis, i) for axis, i in enumerate(at)))

    return stage(shape, element, "extend", requires=requires)


def _reflected(i: Expr, size: Size) -> Expr:
    i = greatest(i, -i)
    return least(i, 2 * (size - 1) - i)


def _wrapped(i: Expr, size: Size) -> Expr:
    """For an index that is at most one length outside."""
    return tirx.Select(i < 0, i + size, tirx.Select(i < size, i, i - size))


_BORDERS = {
    "reflect": _reflected,
    "replicate": lambda i, size: least(greatest(i, 0), size - 1),
    "circular": _wrapped,
}


def sliding(data: te.Tensor, axis: int, size: Size, step: int) -> te.Tensor:
    """`Tensor.unfold`: `axis` counts the windows, and a new last axis runs along each."""
    shape = shape_of(data)
    message = f"unfold: a window of {size} does not fit in axis {axis} of {shape_text(shape)}"
    return stage(
        [*replaced(shape, axis, (shape[axis] - size) // step + 1), size],
        lambda *at: data(*replaced(at[:-1], axis, at[axis] * step + at[-1])),
        "sliding",
        requires=require(shape[axis] >= size, message),
    )


def diagonal(data: te.Tensor, offset: int) -> te.Tensor:
    """The diagonal of the last two axes, `offset` columns to the right of the main one."""
    *batch, rows, columns = shape_of(data)
    row, column = max(-offset, 0), max(offset, 0)
    return stage(
        [*batch, greatest(least(rows - row, columns - column), 0)],
        lambda *at: data(*at[:-1], at[-1] + row, at[-1] + column),
        "diagonal",
    )


def with_diagonal(data: te.Tensor, source: te.Tensor, offset: int) -> te.Tensor:
    """`data`, with `source` in place of `diagonal(data, offset)`."""

    def element(*at: Expr) -> Expr:
        *batch, row, column = at
        along = column if offset < 0 else row
        return te.if_then_else((column - row).equal(offset), source(*batch, along), data(*at))

    return stage(data.shape, element, "with_diagonal")


def with_slice(data: te.Tensor, source: te.Tensor, axis: int, start: Size, step: int) -> te.Tensor:
    """`data`, with `source` in place of every `step`th element from `start` along `axis`."""

    def element(*at: Expr) -> Expr:
        distance = at[axis] - start
        position = tirx.truncdiv(distance, step)
        rest = tirx.truncmod(distance, step)
        is_hit = te.all(distance >= 0, rest.equal(0), position < source.shape[axis])
        return te.if_then_else(is_hit, source(*replaced(at, axis, position)), data(*at))

    return stage(data.shape, element, "with_slice")
