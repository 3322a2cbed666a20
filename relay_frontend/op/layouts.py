"""Rules by which an operator follows, or asks for, an order of axes in memory.

An order lists a tensor's axes from the outermost in memory to the innermost: (0, 2, 3, 1) is
channels last.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from topi_ext.language.sizes import Shape, is_one

Order = tuple[int, ...]
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Held:
    """An input, and how it lies in memory now."""

    shape: Shape
    order: Order
    is_constant: bool
    dtype: str


@dataclass(frozen=True)
class Choice:
    """How to run an operator. An input's order may be longer than its rank, to broadcast it."""

    inputs: Sequence[Order | None]  # None, and any not listed: PyTorch's order
    options: Options
    output: Order | None


LayoutRule = Callable[[Sequence[Held], Options], Choice]


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def images(*places: int, gives_image: bool = True) -> LayoutRule:
    """For operators with a `layout`, which are fastest with the channels innermost.

    `places` says which of the inputs are images.
    """

    def rule(inputs: Sequence[Held], options: Options) -> Choice:
        if options["layout"] != "NCHW":
            return Choice([], options, None)
        order = channels_last(len(inputs[0].shape))
        orders = [order if place in places else None for place in range(len(inputs))]
        return Choice(orders, {**options, "layout": "NHWC"}, order if gives_image else None)

    return rule


image_to_image = images(0)


def as_it_lies(inputs: Sequence[Held], options: Options) -> Choice:
    """The kernel reorders a map in PyTorch's layout better than a copy before it would."""
    is_plain = inputs[0].order == tuple(range(4))
    return Choice([], options, None) if is_plain else image_to_image(inputs, options)


def leading_order(inputs: Sequence[Held]) -> Order:
    """The order of the input that would cost the most to reorder."""
    rank = max(len(held.shape) for held in inputs)

    def weight(held: Held) -> tuple[bool, int, bool]:
        varying = sum(not is_one(size) for size in held.shape)
        return not held.is_constant, varying, held.order != tuple(range(rank))

    return max((held for held in inputs if len(held.shape) == rank), key=weight).order


def following(*, axis: Sequence[str] = (), per_axis: Sequence[str] = ()) -> LayoutRule:
    """For operators that work in any order, given the options that name or list axes."""

    def rule(inputs: Sequence[Held], options: Options) -> Choice:
        order = leading_order(inputs) if inputs else None
        if order is None:
            return Choice([], options, None)
        moved = {name: _places(order, options[name]) for name in axis}
        listed = {name: tuple(options[name][i] for i in order) for name in per_axis}
        return Choice([order] * len(inputs), {**options, **moved, **listed}, order)

    return rule


def _places(order: Order, axes: int | Sequence[int]) -> int | Order:
    return order.index(axes) if isinstance(axes, int) else tuple(map(order.index, axes))
