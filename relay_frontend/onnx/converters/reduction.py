"""Reductions, running totals and `TopK`."""

import functools
import math
from collections.abc import Callable, Sequence

from relay_frontend.importing import reducing, slicing, windows
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.onnx import shapes
from relay_frontend.onnx.context import Context, Given, converts
from relay_frontend.onnx.values import axis_in
from topi_ext.language.dtypes import is_float_type
from topi_ext.tensor.reduction import IDENTITIES

Over = Callable[
    [Tensor, str], Tensor
]  # one of our reductions, over the node's axes, which it keeps


def _over(ctx: Context, axes: Sequence[int], x: Tensor, function: str) -> Tensor:
    if not axes:
        return x
    sizes = shape_of(x)
    if function in ("max", "min") and any(isinstance(sizes[a], int) and not sizes[a] for a in axes):
        kept = [1 if axis in axes else size for axis, size in enumerate(sizes)]
        return ctx.full(kept, IDENTITIES[function](ctx.dtype))
    if function in ("max", "min") and ctx.may_be_unused:  # the kernel needs an element
        more = [int(axis in axes and not isinstance(n, int)) for axis, n in enumerate(sizes)]
        x = ctx.emit(
            windows.pad(ctx, x, [0] * len(more), more, value=IDENTITIES[function](ctx.dtype))
        )
    return reducing.reduce(ctx, x, function, axes, keepdims=True)


def _real(ctx: Context, function: str, x: Tensor) -> Tensor:
    return ctx.apply(function, x, dtype=ctx.dtype if is_float_type(ctx.dtype) else "float64")


def _log_sum_exp(ctx: Context, x: Tensor, over: Over) -> Tensor:
    dtype = ctx.dtype if is_float_type(ctx.dtype) else "float64"
    apply = functools.partial(ctx.apply, dtype=dtype)
    peak = over(x, "max")
    shift = apply("where", apply("lt", apply("abs", peak), math.inf), peak, 0)
    return apply("add", apply("log", over(apply("exp", apply("sub", x, shift)), "sum")), shift)


_FORMULAS: dict[str, Callable[[Context, Tensor, Over], Tensor]] = {
    "Sum": lambda ctx, x, over: over(x, "sum"),
    "Mean": lambda ctx, x, over: over(x, "mean"),
    "Prod": lambda ctx, x, over: over(x, "prod"),
    "Max": lambda ctx, x, over: over(x, "max"),
    "Min": lambda ctx, x, over: over(x, "min"),
    "L1": lambda ctx, x, over: over(ctx.apply("abs", x), "sum"),
    "L2": lambda ctx, x, over: _real(ctx, "sqrt", over(ctx.apply("mul", x, x), "sum")),
    "SumSquare": lambda ctx, x, over: over(ctx.apply("mul", x, x), "sum"),
    "LogSum": lambda ctx, x, over: _real(ctx, "log", over(x, "sum")),
    "LogSumExp": _log_sum_exp,
}


def reduce(
    name: str,
    ctx: Context,
    x: Tensor,
    axes: Given | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    listed = shapes.distinct_axes(
        rank_of(x), [] if axes is None else ctx.numbers(axes, "list of axes")
    )
    if not listed and not noop_with_empty_axes:
        listed = list(range(rank_of(x)))
    result = ctx.cast(_FORMULAS[name](ctx, x, functools.partial(_over, ctx, listed)))
    return result if keepdims else ctx.reshape(result, shapes.squeezed(shape_of(result), listed))


for _name in _FORMULAS:
    converts(f"Reduce{_name}", tensors=1)(functools.partial(reduce, _name))


def place_of(
    function: str,
    ctx: Context,
    x: Tensor,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Tensor:
    axis = axis_in(rank_of(x), axis)
    values = slicing.flip(ctx, x, [axis]) if select_last_index else x
    _, place = reducing.extreme(ctx, values, function, axis, bool(keepdims))
    last = ctx.simplify(shape_of(x)[axis] - 1)
    return ctx.apply("sub", last, place, dtype="int64") if select_last_index else place


converts("ArgMax")(functools.partial(place_of, "max"))
converts("ArgMin")(functools.partial(place_of, "min"))


def running(
    function: str, ctx: Context, x: Tensor, axis: Given, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    along = axis_in(rank_of(x), ctx.number(axis, "axis"))
    flipped = [along] * bool(reverse)
    x = slicing.flip(ctx, x, flipped)
    if exclusive:
        widths = [int(own == along) for own in range(rank_of(x))]
        start = IDENTITIES[function](ctx.dtype)
        x = ctx.emit(windows.pad(ctx, x, widths, [-width for width in widths], value=start))
    return slicing.flip(ctx, reducing.running(ctx, x, function, along), flipped)


converts("CumSum", tensors=1)(functools.partial(running, "sum"))
converts("CumProd", tensors=1)(functools.partial(running, "prod"))


@converts("TopK", tensors=1)
def top(
    ctx: Context, x: Tensor, k: Given, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    return tuple(reducing.sort(ctx, x, axis_in(rank_of(x), axis), bool(largest), ctx.size(k, "k")))
