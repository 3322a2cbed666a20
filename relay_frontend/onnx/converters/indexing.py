"""Indexing by tensors, and results whose size depends on the data."""

from relay_frontend.importing import gathering, reshaping, slicing
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.gathering import Places, gathered, places_indexed, scattered
from relay_frontend.importing.tensors import Tensor, dtype_of, rank_of, shape_of
from relay_frontend.onnx.context import Context, check_same_dtype, chosen, converts
from relay_frontend.onnx.converters.creation import counting
from relay_frontend.onnx.values import Known, Value, axis_in
from relay_frontend.op import indexing

_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _indices(ctx: Context, indices: Value) -> Tensor:
    tensor = ctx.tensor(indices)
    if dtype_of(tensor) not in ("int32", "int64"):
        raise ValueError(f"its indices must be int32 or int64, not {dtype_of(tensor)}")
    return tensor


@converts("Gather", tensors=1)
def gather(ctx: Context, x: Tensor, indices: Value, axis: int = 0) -> Tensor:
    axis = axis_in(rank_of(x), axis)
    if isinstance(indices, Known) and indices.array.size == 1:
        shape = shape_of(x)
        selected = slicing.select(ctx, x, axis, indices.items[0])
        return ctx.reshape(selected, (*shape[:axis], *indices.array.shape, *shape[axis + 1 :]))
    return gathered(ctx, x, places_indexed(ctx, x, [*[None] * axis, _indices(ctx, indices)]))


def _along(ctx: Context, x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, Places]:
    """With the part of `x` that the other axes of `indices` cover, which must all be there."""
    axis = axis_in(rank_of(x), axis)
    if rank_of(indices) != rank_of(x):
        raise ValueError(f"its indices have {rank_of(indices)} axes, and its data {rank_of(x)}")
    for other, size in enumerate(shape_of(indices)):
        x = x if other == axis else slicing.narrow(ctx, x, other, 0, size)
    checked = ctx.emit(indexing.checked_index(_indices(ctx, indices), shape_of(x)[axis], True))
    axes = tuple(None if own == axis else own for own in range(rank_of(x)))
    return x, Places([checked], shape_of(indices), axes)


@converts("GatherElements")
def gather_elements(ctx: Context, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return gathered(ctx, *_along(ctx, x, indices, axis))


@converts("ScatterElements", "Scatter")
def scatter_elements(
    ctx: Context,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    check_same_dtype(x, updates)
    _, places = _along(ctx, x, indices, axis)
    return scattered(
        ctx,
        x,
        ctx.expand(updates, places.shape),
        places,
        chosen(_REDUCTIONS, reduction, "reduction"),
    )


def _by_rows(ctx: Context, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Places:
    """The last axis of `indices` has one for each of the axes of `x` after its batch."""
    *rows, depth = shape_of(indices)
    if not isinstance(depth, int):
        raise Refused("with a dynamic number of indexed axes")
    if not 0 < depth <= rank_of(x) - batch_dims or not 0 <= batch_dims <= len(rows):
        raise ValueError(f"it cannot index {depth} axes of {rank_of(x)}, after {batch_dims}")
    own = [counting(ctx, rows[a], trailing=len(rows) - 1 - a) for a in range(batch_dims)]
    given = (slicing.select(ctx, _indices(ctx, indices), -1, axis) for axis in range(depth))
    return places_indexed(ctx, x, [*own, *given])


@converts("GatherND")
def gather_rows(ctx: Context, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    return gathered(ctx, x, _by_rows(ctx, x, indices, batch_dims))


@converts("ScatterND")
def scatter_rows(
    ctx: Context, x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none"
) -> Tensor:
    check_same_dtype(x, updates)
    places = _by_rows(ctx, x, indices)
    return scattered(
        ctx,
        x,
        ctx.reshape(updates, places.shape),
        places,
        chosen(_REDUCTIONS, reduction, "reduction"),
    )


@converts("NonZero")
def nonzero(ctx: Context, x: Tensor) -> Tensor:
    if not rank_of(x):
        raise Refused("of a scalar")
    return ctx.permute(gathering.nonzero(ctx, x), (1, 0))


@converts("Compress")
def compress(ctx: Context, x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    x = reshaping.flatten(ctx, ctx.at_least_vector(x)) if axis is None else x
    (kept,) = gathering.nonzero_by_axis(ctx, condition)
    return gathered(ctx, x, gathering.places_selected(ctx, x, axis_in(rank_of(x), axis or 0), kept))


@converts("ReverseSequence")
def reverse_sequences(
    ctx: Context, x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError(f"its axes must be 0 and 1, not {batch_axis} and {time_axis}")
    shape = shape_of(x)
    steps, rows = (counting(ctx, shape[a], trailing=1 - a) for a in (time_axis, batch_axis))
    ends = ctx.reshape(lengths, shape_of(rows))
    back = ctx.apply("sub", ctx.apply("sub", ends, 1, dtype="int64"), steps, dtype="int64")
    is_inside = ctx.apply("ge", back, 0, dtype="int64")
    source = ctx.apply("where", is_inside, back, steps, dtype="int64")
    return gathered(ctx, x, places_indexed(ctx, x, [source, rows][:: 1 - 2 * time_axis]))
