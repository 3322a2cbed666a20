"""Indexing by tensors, and results whose size depends on the data."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from relay_frontend.importing import (
    reshaping,
    slicing,
)
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.gathering import (
    Places,
    gathered,
    nonzero,
    nonzero_by_axis,
    places_along,
    places_indexed,
    places_selected,
    scattered,
)
from relay_frontend.importing.tensors import (
    Tensor,
    axis_of,
    dtype_of,
    is_tensor,
    rank_of,
    shape_of,
)
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Size, is_one
from topi_ext.tensor.elementwise import broadcast_shape

converts("nonzero")(nonzero)
converts("nonzero_numpy", "where")(nonzero_by_axis)


@converts("item", "_local_scalar_dense")
def item(ctx: Context, x: Tensor) -> Size:
    if "int" not in dtype_of(x):
        raise Refused(f"of {x.ty.dtype}")
    return ctx.read_sizes(ctx.reshape(ctx.cast(x, "int64"), (1,)), may_be_negative=True)[0]


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(ctx: Context, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return gathered(ctx, x, places_indexed(ctx, x, indices))


@converts("masked_select")
def masked_select(ctx: Context, x: Tensor, mask: Tensor) -> Tensor:
    shape, _ = broadcast_shape([shape_of(x), shape_of(mask), [1]], "masked_select")
    return index(ctx, ctx.expand(x, shape), [ctx.expand(mask, shape)])


@converts("index_select")
def index_select(ctx: Context, x: Tensor, dim: int, index: Tensor) -> Tensor:
    result = gathered(ctx, ctx.at_least_vector(x), places_selected(ctx, x, dim, index))
    return result if rank_of(x) else ctx.reshape(result, ())


@converts("embedding")
def embedding(ctx: Context, weight: Tensor, index: Tensor, *_gradient_options: Any) -> Tensor:
    return gathered(ctx, weight, places_indexed(ctx, weight, [index], wraps=False))


@converts("take")
def take(ctx: Context, x: Tensor, places: Tensor) -> Tensor:
    return index(ctx, reshaping.flatten(ctx, x), [places])


@converts("gather")
def gather(ctx: Context, x: Tensor, dim: int, index: Tensor, **_: Any) -> Tensor:
    if 0 in (size for size in shape_of(index) if isinstance(size, int)):
        return ctx.full(shape_of(index), 0)
    result = gathered(ctx, ctx.at_least_vector(x), _along(ctx, x, dim, index))
    return ctx.reshape(result, shape_of(index))


@converts("index_put", "_unsafe_index_put")
def index_put(
    ctx: Context, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    axis, mask = given[0]
    is_uniform = all(map(is_one, shape_of(values)))
    if len(given) == 1 and dtype_of(mask) == "bool" and is_uniform:  # no size to wait for
        mask = ctx.reshape(mask, shape_of(mask) + (1,) * (rank_of(x) - axis - rank_of(mask)))
        value = ctx.reshape(values, ())
        return ctx.apply("where", mask, ctx.apply("add", x, value) if accumulate else value, x)
    places = places_indexed(ctx, x, indices)
    values = ctx.reshape(values, shape_of(values)[max(rank_of(values) - len(places.shape), 0) :])
    return scattered(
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
        source = slicing.narrow(ctx, source, axis, 0, size)
    return scattered(ctx, x, source, places, reduce, include_self)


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
    places = places_selected(ctx, x, dim, index)
    return scattered(ctx, x, ctx.reshape(source, places.shape), places, reduce, include_self)


converts("index_copy")(index_reduce)


@converts("index_add")
def index_add(
    ctx: Context, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any
) -> Tensor:
    source = source if alpha == 1 else ctx.apply("mul", source, alpha)
    return index_reduce(ctx, x, dim, index, source, "sum")


def _along(ctx: Context, x: Tensor, dim: int, index: Tensor) -> Places:
    traced_x, _, traced_index, *_ = ctx.traced_args
    for axis, (size, room) in enumerate(zip(traced_index.shape, traced_x.shape)):
        if axis != axis_of(x, dim):
            ctx.require(size <= room, "the index is larger than the tensor that it indexes")
    return places_along(ctx, x, dim, index)
