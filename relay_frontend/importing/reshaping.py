"""Changing a tensor's shape, and joining tensors. Axes may be counted from the back."""

from collections.abc import Sequence

from relay_frontend.importing.builder import Builder
from relay_frontend.importing.tensors import Tensor, axis_of, rank_of, shape_of
from relay_frontend.op import movement
from topi_ext.language.sizes import Shape, Size


def reshape(builder: Builder, x: Tensor, shape: Shape) -> Tensor:
    """A size of -1 takes what the others leave."""
    given = [size for size in shape if not _is_open(size)]
    if len(given) == len(shape):
        return builder.reshape(x, shape)
    # Cancel equal factors first: the analyzer cannot divide by a symbol.
    remaining = list(shape_of(x))
    divisors = []
    for size in given:
        match = next((i for i, other in enumerate(remaining) if builder.same(size, other)), None)
        if match is None:
            divisors.append(size)
        else:
            del remaining[match]
    inferred = builder.simplify(builder.product(remaining) // builder.product(divisors))
    return builder.reshape(x, [inferred if _is_open(size) else size for size in shape])


def flatten(builder: Builder, x: Tensor, first: int = 0, last: int = -1) -> Tensor:
    shape = shape_of(x)
    start, stop = axis_of(x, first), axis_of(x, last) + 1
    return builder.reshape(x, (*shape[:start], builder.product(shape[start:stop]), *shape[stop:]))


def unsqueeze(builder: Builder, x: Tensor, dim: int) -> Tensor:
    shape = shape_of(x)
    axis = dim % (len(shape) + 1)
    return builder.reshape(x, (*shape[:axis], 1, *shape[axis:]))


def swap_axes(builder: Builder, x: Tensor, first: int, second: int) -> Tensor:
    swap = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return builder.permute(x, [swap.get(axis, axis) for axis in range(rank_of(x))])


def for_each_channel(builder: Builder, x: Tensor, vector: Tensor) -> Tensor:
    """`vector`, shaped to broadcast along the channels of `x`."""
    return builder.reshape(vector, (*shape_of(vector), *[1] * (rank_of(x) - 2)))


def expand(builder: Builder, x: Tensor, shape: Shape) -> Tensor:
    """A size of -1 keeps the tensor's own."""
    own = (1,) * (len(shape) - rank_of(x)) + shape_of(x)
    return builder.expand(x, [kept if _is_open(size) else size for size, kept in zip(shape, own)])


def tile(builder: Builder, x: Tensor, repeats: Shape) -> Tensor:
    own = (1,) * (len(repeats) - rank_of(x)) + shape_of(x)
    spread = builder.reshape(x, [part for size in own for part in (1, size)])
    copies = builder.expand(spread, [part for pair in zip(repeats, own) for part in pair])
    return builder.reshape(copies, [builder.product(pair) for pair in zip(repeats, own)])


def concat(builder: Builder, tensors: Sequence[Tensor], dim: int) -> Tensor:
    parts = [builder.cast(x) for x in tensors]
    return parts[0] if len(parts) == 1 else movement.concat(*parts, axis=axis_of(parts[0], dim))


def _is_open(size: Size) -> bool:
    return isinstance(size, int) and size == -1
