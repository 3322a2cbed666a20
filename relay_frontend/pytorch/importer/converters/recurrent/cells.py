"""Single steps, as linear layers and arithmetic."""

import functools
from collections.abc import Sequence
from typing import Any

from relay_frontend.importing import products, slicing
from relay_frontend.importing.tensors import Tensor, shape_of
from relay_frontend.pytorch.importer.converters.interface import Context, converts


def _linears(ctx: Context, x: Tensor, hidden: Tensor, *parameters: Any) -> list[Tensor]:
    """A cell's parts of its gates: from the input, and from the state."""
    return [products.linear(ctx, y, *parameters[i::2]) for i, y in enumerate((x, hidden))]


def _gates(ctx: Context, x: Tensor, count: int) -> list[Tensor]:
    return slicing.split(ctx, x, [shape_of(x)[-1] // count] * count, -1)


@converts("lstm_cell")
def lstm_cell(ctx: Context, x: Tensor, states: Sequence[Tensor], *parameters: Any) -> list[Tensor]:
    hidden, cell = states
    i, f, g, o = _gates(ctx, ctx.apply("add", *_linears(ctx, x, hidden, *parameters)), 4)
    kept = ctx.apply("mul", ctx.apply("sigmoid", f), cell)
    cell = ctx.apply("add", kept, ctx.apply("mul", ctx.apply("sigmoid", i), ctx.apply("tanh", g)))
    return [ctx.apply("mul", ctx.apply("sigmoid", o), ctx.apply("tanh", cell)), cell]


@converts("gru_cell")
def gru_cell(ctx: Context, x: Tensor, hidden: Tensor, *parameters: Any) -> Tensor:
    r, z, n = zip(*(_gates(ctx, part, 3) for part in _linears(ctx, x, hidden, *parameters)))
    reset, kept = (ctx.apply("sigmoid", ctx.apply("add", *parts)) for parts in (r, z))
    new = ctx.apply("tanh", ctx.apply("add", n[0], ctx.apply("mul", reset, n[1])))
    return ctx.apply("add", ctx.apply("mul", ctx.apply("sub", hidden, new), kept), new)


def _rnn_cell(activation: str, ctx: Context, *arguments: Any) -> Tensor:
    return ctx.apply(activation, ctx.apply("add", *_linears(ctx, *arguments)))


converts("rnn_tanh_cell")(functools.partial(_rnn_cell, "tanh"))
converts("rnn_relu_cell")(functools.partial(_rnn_cell, "relu"))
