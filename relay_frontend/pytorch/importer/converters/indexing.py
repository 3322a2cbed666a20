"""Indexing by tensors, and results whose size depends on the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from relay_frontend.op import indexing, movement
from relay_frontend.pytorch.importer.converters.context import (
    Context,
    Size,
    Tensor,
    axis_of,
    is_tensor,
    rank_of,
    shape_of,
)
from relay_frontend.pytorch.importer.converters.registry import Refused, converts
from topi_ext.language.sizes import is_one
from topi_ext.tensor.elementwise import broadcast_shape

_FUNCTIONS = {"sum": "sum", "add": "sum", "prod": "prod", "multiply": "prod", "mean": "sum"}
_FUNCTIONS |= {"amax": "max", "amin": "min"}
_COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class _Places:
    """The elements of a tensor that are picked, as `topi_ext.tensor.indexing` describes them."""

    indices: list[Tensor]
    shape: tuple[Size, ...]
    axes: tuple[int | None, ...]


@converts("nonzero")
def nonzero(ctx: Context, x: Tensor) -> Tensor:
    mask = ctx.cast(x, "bool")
    totals, count = ctx.emit_all(indexing.running_counts(mask))
    return ctx.emit(indexing.nonzero(mask, totals, *ctx.read_sizes(count)))


@converts("nonzero_numpy", "where")
def nonzero_by_axis(ctx: Context, x: Tensor) -> list[Tensor]:
    found = nonzero(ctx, ctx.at_least_vector(x))
    count, rank = shape_of(found)
    columns = (ctx.emit(movement.strided_slice(found, 1, axis, 1)) for axis in range(rank))
    return [ctx.reshape(column, (count,)) for column in columns]


@converts("item", "_local_scalar_dense")
def item(ctx: Context, x: Tensor) -> Size:
    if "int" not in str(x.ty.dtype):
        raise Refused(f"of {x.ty.dtype}")
    return ctx.read_sizes(ctx.reshape(ctx.cast(x, "int64"), (1,)), may_be_negative=True)[0]


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(ctx: Context, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return _gathered(ctx, x, _advanced(ctx, x, indices))


@converts("masked_select")
def masked_select(ctx: Context, x: Tensor, mask: Tensor) -> Tensor:
    shape, _ = broadcast_shape([shape_of(x), shape_of(mask), [1]], "masked_select")
    return index(ctx, ctx.expand(x, shape), [ctx.expand(mask, shape)])


@converts("index_select")
def index_select(ctx: Context, x: Tensor, dim: int, index: Tensor) -> Tensor:
    result = _gathered(ctx, ctx.at_least_vector(x), _selected(ctx, x, dim, index))
    return result if rank_of(x) else ctx.reshape(result, ())


@converts("embedding")
def embedding(ctx: Context, weight: Tensor, index: Tensor, *_gradient_options: Any) -> Tensor:
    return _gathered(ctx, weight, _advanced(ctx, weight, [index], wraps=False))


@converts("take")
def take(ctx: Context, x: Tensor, places: Tensor) -> Tensor:
    return index(ctx, ctx.reshape(x, (ctx.product(shape_of(x)),)), [places])


@converts("gather")
def gather(ctx: Context, x: Tensor, dim: int, index: Tensor, **_: Any) -> Tensor:
    if 0 in (size for size in shape_of(index) if isinstance(size, int)):
        return ctx.full(shape_of(index), 0)
    result = _gathered(ctx, ctx.at_least_vector(x), _along(ctx, x, dim, index))
    return ctx.reshape(result, shape_of(index))


@converts("index_put", "_unsafe_index_put")
def index_put(
    ctx: Context, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    (axis, mask), is_uniform = given[0], all(map(is_one, shape_of(values)))
    if len(given) == 1 and str(mask.ty.dtype) == "bool" and is_uniform:  # no size to wait for
        mask = ctx.reshape(mask, shape_of(mask) + (1,) * (rank_of(x) - axis - rank_of(mask)))
        value = ctx.reshape(values, ())
        return ctx.apply("where", mask, ctx.apply("add", x, value) if accumulate else value, x)
    places = _advanced(ctx, x, indices)
    values = ctx.reshape(values, shape_of(values)[max(rank_of(values) - len(places.shape), 0) :])
    return _scattered(
        ctx, x, ctx.expand(values, places.shape), places, "sum" if accumulate else None
    )


@converts("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
@converts("scatter_reduce.two")
def scatter(
    ctx: Context,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if 0 in (size for size in shape_of(index) if isinstance(size, int)):
        return x
    places = _along(ctx, x, dim, index)
    source = ctx.at_least_vector(source) if is_tensor(source) else ctx.full(places.shape, source)
    for axis, size in enumerate(places.shape):
        if not ctx.same(size, shape_of(source)[axis]):
            source = ctx.emit(movement.strided_slice(source, axis, 0, size))
    return _scattered(ctx, x, source, places, reduce, include_self)


converts("scatter_add")(partial(scatter, reduce="sum"))


@converts("index_reduce")
def index_reduce(
    ctx: Context,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    places = _selected(ctx, x, dim, index)
    return _scattered(ctx, x, ctx.reshape(source, places.shape), places, reduce, include_self)


converts("index_copy")(index_reduce)


@converts("index_add")
def index_add(
    ctx: Context, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any
) -> Tensor:
    source = source if alpha == 1 else ctx.apply("mul", source, alpha)
    return index_reduce(ctx, x, dim, index, source, "sum")


def _checked(ctx: Context, index: Tensor, size: Size, wraps: bool) -> Tensor:
    return ctx.emit(indexing.checked_index(ctx.harmless_if_unused(index, 0), size, wraps))


def _along(ctx: Context, x: Tensor, dim: int, index: Tensor) -> _Places:
    """One index for each element, as `gather` and `scatter` take."""
    shape, axis, index = shape_of(x) or (1,), axis_of(x, dim), ctx.at_least_vector(index)
    for own, (size, room) in enumerate(zip(ctx.traced_args[2].shape, ctx.traced_args[0].shape)):
        if own != axis:
            ctx.require(size <= room, "the index is larger than the tensor that it indexes")
    axes = tuple(None if own == axis else own for own in range(len(shape)))
    return _Places([_checked(ctx, index, shape[axis], False)], shape_of(index), axes)


def _selected(ctx: Context, x: Tensor, dim: int, index: Tensor) -> _Places:
    indices = [*[None] * axis_of(x, dim), ctx.at_least_vector(index)]
    return _advanced(ctx, ctx.at_least_vector(x), indices, wraps=False)


def _advanced(
    ctx: Context, x: Tensor, indices: Sequence[Tensor | None], wraps: bool = True
) -> _Places:
    """NumPy's rule: the indices' own axes stand in their place if they adjoin, and else first."""
    shape, given, axis = shape_of(x), dict[int, Tensor](), 0
    for index in indices:
        if index is None:
            axis += 1
        elif str(index.ty.dtype) in ("bool", "uint8"):
            for column in nonzero_by_axis(ctx, index):
                given[axis], axis = column, axis + 1
        else:
            given[axis], axis = _checked(ctx, index, shape[axis], wraps), axis + 1
    own, _ = broadcast_shape([shape_of(index) for index in given.values()], "index")
    free = [axis for axis in range(len(shape)) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    result = (*(shape[a] for a in free[:first]), *own, *(shape[a] for a in free[first:]))
    places = {axis: i + len(own) * (i >= first) for i, axis in enumerate(free)}
    after = (1,) * len(free[first:])
    spread = [ctx.reshape(ctx.expand(index, own), (*own, *after)) for index in given.values()]
    return _Places(spread, result, tuple(map(places.get, range(len(shape)))))


def _gathered(ctx: Context, x: Tensor, places: _Places) -> Tensor:
    return ctx.emit(indexing.gather(x, *places.indices, shape=places.shape, axes=places.axes))


def _scattered(
    ctx: Context,
    x: Tensor,
    values: Tensor,
    places: _Places,
    reduce: str | None,
    include_self: bool = True,
) -> Tensor:
    target, values = ctx.at_least_vector(x), ctx.cast(values)
    if reduce is None:
        result = ctx.emit(indexing.put(target, values, *places.indices, axes=places.axes))
        return ctx.reshape(result, shape_of(x))

    def combined(terms: Tensor, function: str) -> Tensor:
        options = {"shape": shape_of(target), "axes": places.axes, "function": function}
        return ctx.emit(indexing.scatter(terms, *places.indices, **options))

    function = _FUNCTIONS[reduce]
    result, hits = combined(values, function), combined(ctx.full(places.shape, 1, "int32"), "sum")
    if include_self:
        result = ctx.apply(_COMBINERS[function], target, result)
    if reduce == "mean":
        if not ctx.dtype.startswith("float"):
            raise Refused(f"to a mean of {ctx.dtype}")
        result = ctx.apply("div", result, ctx.apply("add", hits, int(include_self)))
    if not include_self:
        result = ctx.apply("where", hits, result, target)
    return ctx.reshape(result, shape_of(x))
