"""Distinct elements, counts of each value, and the element at one place of the sorted order."""

from collections.abc import Callable
from dataclasses import dataclass

from relay_frontend.importing import reshaping, slicing
from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.importing.gathering import Places, gathered
from relay_frontend.importing.tensors import Tensor, axis_of, rank_of, shape_of
from relay_frontend.op import indexing, movement, reduction
from topi_ext.language.sizes import Size, is_one


@dataclass(frozen=True)
class Distinct:
    """As the results of ONNX's `Unique`."""

    values: Tensor
    first: Tensor  # where each first stands
    inverse: Tensor  # a vector: which of them each element is
    counts: Tensor


def distinct(builder: Builder, x: Tensor, dim: int | None, order: str) -> Distinct:
    """The distinct slices along `dim`, or with none the distinct elements.

    `order` is "sorted", "first seen", or "runs", which merges only neighbours.
    """
    x = (
        reshaping.flatten(builder, builder.at_least_vector(x))
        if dim is None
        else builder.at_least_vector(x)
    )
    axis = axis_of(x, dim or 0)
    shape = shape_of(x)
    others = [other for other in range(rank_of(x)) if other != axis]
    width = builder.product(shape[other] for other in others)
    rows = builder.reshape(builder.permute(x, [axis, *others]), (shape[axis], width))
    inverse = builder.emit(indexing.run_numbers(rows)) if order == "runs" else _ranks(builder, rows)
    (count,) = builder.read_sizes(builder.emit(indexing.bins_needed(inverse)))
    if order == "first seen":
        firsts = _picked(builder, builder.emit(indexing.first_in_bins(inverse, count)), 0, inverse)
        inverse = _ranks(builder, builder.reshape(firsts, (shape[axis], 1)))
    first = builder.emit(indexing.first_in_bins(inverse, count))
    counts = builder.emit(indexing.tally(inverse, count))
    return Distinct(_picked(builder, x, axis, first), first, inverse, counts)


def _ranks(builder: Builder, rows: Tensor) -> Tensor:
    """How many distinct rows come before each. Columns merge in pairs, until one is left."""
    length, width = shape_of(rows)
    if not isinstance(width, int):
        raise Refused("along one axis, when the size of another is dynamic")
    if not width:
        return builder.full((length,), 0, "int64")
    ranks = builder.emit(indexing.dense_ranks(rows))
    while not is_one(width := shape_of(ranks)[1]):
        even = builder.emit(movement.pad(ranks, (0, 0), (0, width % 2)))
        pairs = builder.reshape(even, (length, (width + 1) // 2, 2))
        major, minor = (slicing.select(builder, pairs, 2, half) for half in (0, 1))
        scaled = builder.apply("mul", major, length, dtype="int64")
        ranks = builder.emit(
            indexing.dense_ranks(builder.apply("add", scaled, minor, dtype="int64"))
        )
    return builder.reshape(ranks, (length,))


def _picked(builder: Builder, x: Tensor, axis: int, places: Tensor) -> Tensor:
    """`places` are in range, and so need no check."""
    shape = shape_of(x)
    (count,) = shape_of(places)
    spread = builder.reshape(places, (count, *[1] * (rank_of(x) - axis - 1)))
    axes = tuple(None if own == axis else own for own in range(rank_of(x)))
    return gathered(builder, x, Places([spread], (*shape[:axis], count, *shape[axis + 1 :]), axes))


def bincount(builder: Builder, x: Tensor, weights: Tensor | None, at_least: Size) -> Tensor:
    """In int64, or in the dtype of `weights`."""
    x = builder.harmless_if_unused(x, 0)
    (bins,) = builder.read_sizes(builder.emit(indexing.bins_needed(x, at_least)))
    if weights is None:
        return builder.emit(indexing.tally(x, bins))
    return builder.emit(indexing.weighted_tally(x, weights, bins))


def along(
    builder: Builder, select: Callable[[Tensor, int], Tensor], x: Tensor, dim: int, keepdims: bool
) -> list[Tensor]:
    """The values and places that `select(x, axis)` gives."""
    shape = shape_of(x)
    axis = axis_of(x, dim)
    results = builder.emit_all(select(builder.at_least_vector(x), axis))
    result = (*shape[:axis], *[1] * bool(keepdims and shape), *shape[axis + 1 :])
    return [builder.reshape(part, result) for part in results]


def median_of_all(builder: Builder, x: Tensor, ignores_nan: bool) -> Tensor:
    flat = reshaping.flatten(builder, builder.at_least_vector(x))
    value, _ = builder.emit_all(reduction.median(flat, 0, ignores_nan, may_be_empty=True))
    return builder.reshape(value, ())
