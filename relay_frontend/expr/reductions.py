"""Sums and extremes. `exclude` reduces the axes that are not listed."""

from collections.abc import Callable

from relay_frontend.expr.operands import Call, Ints
from relay_frontend.importing import reducing, reshaping, slicing, windows
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from topi_ext.language.dtypes import is_float_type


def _axes(call: Call, data: Tensor, axis: Ints | None, exclude: bool) -> list[int]:
    rank = rank_of(data)
    listed = [] if axis is None else call.axes(axis, rank)
    if not listed:  # unlike NumPy, Relay takes an empty list for all axes
        return list(range(rank))
    return [i for i in range(rank) if (i in listed) != bool(exclude)]


def _reduced(call: Call, data: Tensor, function: str, axes: list[int], keepdims: bool) -> Tensor:
    """An empty list reduces nothing."""
    return reducing.reduce(call, data, function, axes, bool(keepdims)) if axes else data


def _reduction(name: str, function: str = "") -> Callable[..., Tensor]:
    def reduce(
        data: Tensor, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        call = Call(name, data)
        if name in ("all", "any") and call.dtype != "bool":
            raise TypeError(f"{name} takes bool tensors, not {call.dtype}; use relay.cast")
        return _reduced(call, data, function or name, _axes(call, data, axis, exclude), keepdims)

    reduce.__name__ = reduce.__qualname__ = name
    return reduce


def _place_of(function: str) -> Callable[..., Tensor]:
    def find(
        data: Tensor,
        axis: Ints | None = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Tensor:
        """In int32. Several axes count as one, flattened."""
        call = Call(f"arg{function}", data, dtype="int32")
        shape = shape_of(data)
        axes = _axes(call, data, axis, exclude)
        others = [i for i in range(len(shape)) if i not in axes]
        count = call.product(shape[i] for i in axes)
        if len(axes) == 1:
            rows, along = data, axes[0]
        else:
            rows = call.reshape(
                call.permute(data, others + axes), [*(shape[i] for i in others), count]
            )
            along = len(others)
        rows = slicing.flip(call, rows, [along]) if select_last_index else rows
        _, places = reducing.extreme(call, rows, function, along, keepdims=False)
        places = call.apply("sub", count - 1, places) if select_last_index else call.cast(places)
        kept = [1 if i in axes else size for i, size in enumerate(shape)]
        return call.reshape(places, kept) if keepdims else places

    find.__name__ = find.__qualname__ = f"arg{function}"
    return find


sum = _reduction("sum")
prod = _reduction("prod")
max = _reduction("max")
min = _reduction("min")
all = _reduction("all", "min")
any = _reduction("any", "max")
argmax = _place_of("max")
argmin = _place_of("min")


def mean(
    data: Tensor, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
) -> Tensor:
    call = Call("mean", data)
    axes = _axes(call, data, axis, exclude)
    if is_float_type(call.dtype):
        return _reduced(call, data, "mean", axes, keepdims)
    count = call.maximum(call.product(shape_of(data)[i] for i in axes), 1)
    total = _reduced(call, call.cast(data, "int64"), "sum", axes, keepdims)
    return call.cast(call.apply("trunc_divide", total, count, dtype="int64"))


def variance(
    data: Tensor,
    axis: Ints | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Tensor | None = None,
) -> Tensor:
    call = Call("variance", data)
    call.require_floats(data)
    axes = _axes(call, data, axis, exclude)
    x = call.widened(data)
    wide = Call("variance", x, *[with_mean] * (with_mean is not None))
    centre = _reduced(wide, x, "mean", axes, True) if with_mean is None else with_mean
    centred = wide.apply("sub", x, centre)
    total = _reduced(wide, wide.apply("mul", centred, centred), "sum", axes, keepdims)
    count = call.product(shape_of(data)[i] for i in axes)
    return call.cast(wide.apply("div", total, count - bool(unbiased)))


def std(
    data: Tensor,
    axis: Ints | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Tensor:
    return Call("std", data).apply("sqrt", variance(data, axis, keepdims, exclude, unbiased))


def logsumexp(data: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    call = Call("logsumexp", data)
    call.require_floats(data)
    peak = max(data, axis, keepdims=True)
    peak = call.apply("where", call.apply("isinf", peak), 0, peak)  # or inf - inf would be NaN
    total = sum(call.apply("exp", call.apply("sub", data, peak)), axis, keepdims)
    return call.apply("add", call.apply("log", total), call.reshape(peak, shape_of(total)))


def cumsum(
    data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
) -> Tensor:
    call = Call("cumsum", data, dtype=dtype)
    x = call.cast(reshaping.flatten(call, data) if axis is None else data)
    axis = call.axis(axis or 0, rank_of(x))
    if exclusive:
        shift = [int(i == axis) for i in range(rank_of(x))]
        x = call.emit(windows.pad(call, x, shift, [-n for n in shift]))
    return reducing.running(call, x, "sum", axis)
