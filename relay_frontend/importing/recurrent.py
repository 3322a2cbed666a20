"""A recurrent layer: one linear layer over all its steps, and then its loop."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from relay_frontend.importing import products, slicing
from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.importing.tensors import Tensor, shape_of
from relay_frontend.op import matmul as op
from relay_frontend.op import movement
from topi_ext.nn.recurrent import PANEL


@dataclass(frozen=True)
class Weights:
    """Those of one layer, as its kernels take them."""

    input: Tensor  # (directions * gates * units, features)
    bias: Tensor | None  # for each of those rows
    hidden: Tensor  # `packed`
    projection: Tensor | None = None  # `packed`
    candidate_bias: Tensor | None = None
    peepholes: Tensor | None = None


_made: WeakKeyDictionary[Builder, dict[Hashable, Weights]] = WeakKeyDictionary()


def made_once(builder: Builder, make: Callable[..., Weights], *arguments: Hashable) -> Weights:
    """A decoder calls one layer many times, and each call would pack its own copy."""
    made = _made.setdefault(builder, {})
    if arguments not in made:
        made[arguments] = make(builder, *arguments)
    return made[arguments]


def packed(builder: Builder, weight: Tensor, gates: int) -> Tensor:
    """Of (directions, gates * units, depth). For a constant, this runs once."""
    if not all(isinstance(size, int) for size in shape_of(weight)):
        raise Refused("with a dynamic number of units")
    return builder.emit(op.pack_weight(weight, (0, 2, 1), width=PANEL, batch_axes=1, groups=gates))


def biases(
    builder: Builder, of_input: Tensor, of_hidden: Tensor, is_gru: bool
) -> tuple[Tensor, Tensor | None]:
    """From two of (directions, gates * units): their flat sum, and the part that a GRU resets."""
    directions, rows = shape_of(of_input)
    candidate_bias = None
    if is_gru:
        units = rows // 3
        candidate_bias = slicing.narrow(builder, of_hidden, 1, 2 * units, units)
        of_gates = slicing.narrow(builder, of_hidden, 1, 0, 2 * units)
        of_hidden = builder.emit(movement.pad(of_gates, (0, 0), (0, units)))
    total = builder.apply("add", of_input, of_hidden)
    return builder.reshape(total, [directions * rows]), candidate_bias


def layer(
    builder: Builder,
    x: Tensor,
    weights: Weights,
    states: list[Tensor],
    lengths: Tensor | None,
    **options: Any,
) -> list[Tensor]:
    """The results of `recurrence` for (steps, batch, features), from the first `states`."""
    loop = op.recurrence(
        products.linear(builder, x, weights.input, weights.bias),
        weights.hidden,
        *states,
        projection=weights.projection,
        candidate_bias=weights.candidate_bias,
        peepholes=weights.peepholes,
        lengths=lengths,
        **options,
    )
    return builder.emit_all(loop)
