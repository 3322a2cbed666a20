"""Indexing by tensors, to read or to write, and results whose size depends on the data."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.importing.tensors import Tensor, axis_of, dtype_of, shape_of
from relay_frontend.op import indexing, movement
from topi_ext.language.sizes import Size
from topi_ext.tensor.elementwise import broadcast_shape

_FUNCTIONS = {"sum": "sum", "add": "sum", "prod": "prod", "multiply": "prod", "mean": "sum"}
_FUNCTIONS |= {"amax": "max", "amin": "min"}
_COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class Places:
    """The elements of a tensor that are picked, as `topi_ext.tensor.indexing` describes them."""

    indices: list[Tensor]
    shape: tuple[Size, ...]
    axes: tuple[int | None, ...]


def nonzero(builder: Builder, x: Tensor) -> Tensor:
    mask = builder.cast(x, "bool")
    totals, count = builder.emit_all(indexing.running_counts(mask))
    return builder.emit(indexing.nonzero(mask, totals, *builder.read_sizes(count)))


def nonzero_by_axis(builder: Builder, x: Tensor) -> list[Tensor]:
    found = nonzero(builder, builder.at_least_vector(x))
    count, rank = shape_of(found)
    columns = (builder.emit(movement.strided_slice(found, 1, axis, 1)) for axis in range(rank))
    return [builder.reshape(column, (count,)) for column in columns]


def _checked(builder: Builder, index: Tensor, size: Size, wraps: bool) -> Tensor:
    return builder.emit(indexing.checked_index(builder.harmless_if_unused(index, 0), size, wraps))


def places_along(builder: Builder, x: Tensor, dim: int, index: Tensor) -> Places:
    """One index for each element, which may be no larger than `x` on the other axes."""
    shape = shape_of(x) or (1,)
    axis = axis_of(x, dim)
    index = builder.at_least_vector(index)
    axes = tuple(None if own == axis else own for own in range(len(shape)))
    return Places([_checked(builder, index, shape[axis], False)], shape_of(index), axes)


def places_selected(builder: Builder, x: Tensor, dim: int, index: Tensor) -> Places:
    """Whole slices of `x`, one for each index."""
    indices = [*[None] * axis_of(x, dim), builder.at_least_vector(index)]
    return places_indexed(builder, builder.at_least_vector(x), indices, wraps=False)


def places_indexed(
    builder: Builder, x: Tensor, indices: Sequence[Tensor | None], wraps: bool = True
) -> Places:
    """NumPy's rule: the indices' own axes stand in their place if they adjoin, and else first."""
    shape = shape_of(x)
    given: dict[int, Tensor] = {}  # by axis
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
        elif dtype_of(index) in ("bool", "uint8"):
            for column in nonzero_by_axis(builder, index):
                given[axis] = column
                axis += 1
        else:
            given[axis] = _checked(builder, index, shape[axis], wraps)
            axis += 1
    own, _ = broadcast_shape([shape_of(index) for index in given.values()], "index")
    free = [axis for axis in range(len(shape)) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    result = (*(shape[a] for a in free[:first]), *own, *(shape[a] for a in free[first:]))
    places = {axis: i + len(own) * (i >= first) for i, axis in enumerate(free)}
    after = (1,) * len(free[first:])
    spread = [
        builder.reshape(builder.expand(index, own), (*own, *after)) for index in given.values()
    ]
    return Places(spread, result, tuple(map(places.get, range(len(shape)))))


def gathered(builder: Builder, x: Tensor, places: Places) -> Tensor:
    return builder.emit(indexing.gather(x, *places.indices, shape=places.shape, axes=places.axes))


def scattered(
    builder: Builder,
    x: Tensor,
    values: Tensor,
    places: Places,
    reduce: str | None,
    include_self: bool = True,
) -> Tensor:
    target = builder.at_least_vector(x)
    values = builder.cast(values)
    if reduce is None:
        result = builder.emit(indexing.put(target, values, *places.indices, axes=places.axes))
        return builder.reshape(result, shape_of(x))

    def combined(terms: Tensor, function: str) -> Tensor:
        options = {"shape": shape_of(target), "axes": places.axes, "function": function}
        return builder.emit(indexing.scatter(terms, *places.indices, **options))

    function = _FUNCTIONS[reduce]
    result = combined(values, function)
    hits = combined(builder.full(places.shape, 1, "int32"), "sum")
    if include_self:
        result = builder.apply(_COMBINERS[function], target, result)
    if reduce == "mean":
        if not builder.dtype.startswith("float"):
            raise Refused(f"to a mean of {builder.dtype}")
        result = builder.apply("div", result, builder.apply("add", hits, int(include_self)))
    if not include_self:
        result = builder.apply("where", hits, result, target)
    return builder.reshape(result, shape_of(x))
