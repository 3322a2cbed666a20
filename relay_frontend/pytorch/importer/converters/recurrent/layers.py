"""RNN, GRU and LSTM layers."""

import functools
from collections.abc import Sequence
from typing import Any

from relay_frontend.importing import recurrent, slicing
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.reshaping import concat, flatten, swap_axes, unsqueeze
from relay_frontend.importing.tensors import Tensor
from relay_frontend.op import matmul as op
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Size

_OPTIONS: dict[str, dict[str, Any]] = {
    "lstm": {"gates": "ifgo"},
    "gru": {"gates": "rzn"},
    "rnn_tanh": {"gates": "h"},
    "rnn_relu": {"gates": "h", "activations": [["relu"]]},
}


@converts("topi_ext::recurrent")
def layers(
    ctx: Context,
    x: Tensor,
    states: Sequence[Tensor],
    parameters: Sequence[Tensor],
    lengths: Tensor | None,
    mode: str,
    has_biases: bool,
    count: int,
    bidirectional: bool,
) -> list[Tensor]:
    directions = 1 + bidirectional
    options = _OPTIONS[mode] | {"direction": "bidirectional" if bidirectional else "forward"}
    per_layer = len(parameters) // count
    last = []
    for index in range(count):
        own = tuple(parameters[index * per_layer : (index + 1) * per_layer])
        weights = recurrent.made_once(ctx, _weights, own, mode, has_biases, directions)
        first = [slicing.narrow(ctx, state, 0, index * directions, directions) for state in states]
        x, *ended = recurrent.layer(ctx, x, weights, first, lengths, **options)
        last.append(ended)
    return [x, *(_joined(ctx, parts) for parts in zip(*last))]


def _weights(
    ctx: Context, parameters: Sequence[Tensor], mode: str, has_biases: bool, directions: int
) -> recurrent.Weights:
    """PyTorch lists those of one direction, and then those of the other."""
    kinds = len(parameters) // directions
    of_input, of_hidden, *rest = (
        _joined(ctx, [unsqueeze(ctx, x, 0) for x in parameters[kind::kinds]])
        for kind in range(kinds)
    )
    bias = candidate_bias = None
    if has_biases:
        bias, candidate_bias = recurrent.biases(ctx, rest.pop(0), rest.pop(0), mode == "gru")
    hidden = recurrent.packed(ctx, of_hidden, len(_OPTIONS[mode]["gates"]))
    projection = recurrent.packed(ctx, rest[0], 1) if rest else None
    return recurrent.Weights(flatten(ctx, of_input, 0, 1), bias, hidden, projection, candidate_bias)


def _joined(ctx: Context, parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else ctx.emit(concat(ctx, parts, 0))


def _as_exported(
    mode: str,
    ctx: Context,
    x: Tensor,
    first: Any,
    parameters: Sequence[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    """In a program that the user exported."""
    if train and dropout and count > 1:
        raise Refused("with dropout in training mode")
    states = first if mode == "lstm" else [first]
    x = swap_axes(ctx, x, 0, 1) if batch_first else x
    output, *last = layers(ctx, x, states, parameters, None, mode, has_biases, count, bidirectional)
    return [swap_axes(ctx, output, 0, 1) if batch_first else output, *last]


for _mode in _OPTIONS:
    converts(f"{_mode}.input")(functools.partial(_as_exported, _mode))


@converts("topi_ext::packed_lengths")
def packed_lengths(ctx: Context, lengths: Tensor, steps: Size) -> Tensor:
    return op.checked_lengths(lengths, steps, for_packing=True)
