"""Sliding windows and padding: their options, and images that lack a batch axis."""

from typing import Any

from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.importing.tensors import Operand, Tensor, rank_of, shape_of
from relay_frontend.op import movement
from topi_ext.language.sizes import Shape, Size

Window = dict[str, Any]  # by option: a number for each axis, or the name of a rule of padding


def per_axis(values: int | Shape, axes: int = 2) -> tuple[Size, ...]:
    """An option that one number may stand for."""
    values = [values] if isinstance(values, int) else values
    return tuple(values) * (axes if len(values) == 1 else 1)


def checked_rank(x: Tensor, weight: Tensor) -> int:
    """The rank of a convolution's batched input, if we can compile one with this weight."""
    channels = shape_of(x)[1 - rank_of(weight)]
    if not all(isinstance(size, int) for size in (*shape_of(weight), channels)):
        raise Refused("with a dynamic channel count or kernel size")
    if 0 in shape_of(weight):
        raise Refused("with an empty weight")
    return rank_of(weight)


def window_options(axes: int, **options: Shape | str) -> Window:
    window = {name: v if isinstance(v, str) else per_axis(v, axes) for name, v in options.items()}
    if not all(isinstance(size, int | str) for sizes in window.values() for size in sizes):
        raise Refused("with a dynamic window")
    return window


def batched(builder: Builder, x: Tensor, rank: int = 4) -> Tensor:
    """An image that may lack its batch axis, with one."""
    return builder.reshape(x, (1, *shape_of(x))) if rank_of(x) < rank else x


def batched_as(builder: Builder, x: Tensor, result: Tensor, rank: int = 4) -> Tensor:
    """A `result` made from `batched(x)`, with a batch axis only if `x` has one."""
    result = builder.emit(result)
    return builder.reshape(result, shape_of(result)[1:]) if rank_of(x) < rank else result


def pad(
    builder: Builder,
    x: Tensor,
    before: Shape,
    after: Shape,
    mode: str = "constant",
    value: Operand = 0,
) -> Tensor:
    """There is a width for each axis, and a negative one crops."""
    if mode == "constant":
        return movement.pad(x, before=tuple(before), after=tuple(after), value=value)
    if mode == "circular":  # this mode crops first, and wraps what is left
        crops = [[builder.minimum(width, 0) for width in side] for side in (before, after)]
        if not all(builder.same(crop, 0) for side in crops for crop in side):
            x = builder.emit(pad(builder, x, crops[0], crops[1]))
        before, after = ([builder.maximum(width, 0) for width in side] for side in (before, after))
    return movement.extend(x, before=tuple(before), after=tuple(after), mode=mode)
