"""`RNN`, `GRU` and `LSTM`."""

from collections.abc import Sequence
from typing import Any

from relay_frontend.importing import recurrent, slicing
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.reshaping import concat, flatten, swap_axes
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.onnx.context import Context, check_same_dtype, chosen, converts
from relay_frontend.op import matmul as op
from topi_ext.language.sizes import shape_text
from topi_ext.nn.recurrent import DIRECTIONS

# Our name, and the default of each parameter that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[str, tuple[float | None, ...]]] = {
    **{name: (name, ()) for name in ("relu", "tanh", "sigmoid", "softsign", "softplus")},
    "affine": ("affine", (1.0, 0.0)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "scaledtanh": ("scaled_tanh", (None, None)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "elu": ("elu", (1.0,)),
}
_ACTIVATIONS_A_DIRECTION = {"h": 1, "zrn": 2, "iofg": 3}


@converts("RNN")
def rnn(ctx: Context, *inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
    return _layer(ctx, {"gates": "h"}, *inputs, **attributes)


@converts("GRU")
def gru(
    ctx: Context, *inputs: Any, linear_before_reset: int = 0, **attributes: Any
) -> tuple[Tensor, ...]:
    options = {"gates": "zrn", "resets_first": not linear_before_reset}
    return _layer(ctx, options, *inputs, **attributes)


@converts("LSTM")
def lstm(
    ctx: Context, *inputs: Any, input_forget: int = 0, **attributes: Any
) -> tuple[Tensor, ...]:
    options = {"gates": "iofg", "couples_gates": bool(input_forget)}
    return _layer(ctx, options, *inputs, **attributes)


def _layer(
    ctx: Context,
    options: dict[str, Any],
    x: Tensor,
    of_input: Tensor,
    of_hidden: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    first_hidden: Tensor | None = None,
    first_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> tuple[Tensor, ...]:
    check_same_dtype(x, of_input, of_hidden, bias, first_hidden, first_cell, peepholes)
    gates = options["gates"]
    directions = chosen(DIRECTIONS, direction, "direction")
    if layout not in (0, 1):
        raise Refused(f"with layout {layout}")
    if rank_of(x) != 3 or rank_of(of_hidden) != 3:
        raise ValueError("its X and its R must have 3 dimensions")

    def batch_second(tensor: Tensor) -> Tensor:
        return swap_axes(ctx, tensor, 0, 1) if layout else tensor

    x = batch_second(x)
    steps, batch, features = shape_of(x)
    units = shape_of(of_hidden)[2] if hidden_size is None else hidden_size
    rows = len(gates) * units
    _check_shape("W", of_input, [directions, rows, features])
    _check_shape("R", of_hidden, [directions, rows, units])
    _check_shape("B", bias, [directions, 2 * rows])
    _check_shape("P", peepholes, [directions, 3 * units])
    firsts = [first_hidden, first_cell] if gates == "iofg" else [first_hidden]
    zeros = ctx.full([directions, batch, units], 0)
    states = [zeros if state is None else batch_second(state) for state in firsts]
    lengths = None if lengths is None else ctx.emit(op.checked_lengths(lengths, steps))

    def run(way: str, start: int, functions: Sequence[Any]) -> list[Tensor]:
        def own(tensor: Any) -> Any:
            count = DIRECTIONS[way]
            is_all = tensor is None or count == directions
            return tensor if is_all else slicing.narrow(ctx, tensor, 0, start, count)

        tensors = map(own, (of_input, of_hidden, bias, peepholes))
        weights = recurrent.made_once(ctx, _weights, gates, *tensors)
        settings = options | {"direction": way, "activations": functions, "clip": clip}
        return recurrent.layer(ctx, x, weights, list(map(own, states)), lengths, **settings)

    functions = _functions(activations, activation_alpha, activation_beta)
    forwards, backwards = _by_direction(functions, _ACTIVATIONS_A_DIRECTION[gates], directions)
    if forwards == backwards:
        output, *last = run(direction, 0, forwards)
    else:
        pairs = zip(run("forward", 0, forwards), run("reverse", 1, backwards))
        output, *last = (ctx.emit(concat(ctx, pair, 0 if i else 2)) for i, pair in enumerate(pairs))
    if lengths is not None:  # as ONNX Runtime has it, where the standard is silent
        has_steps = ctx.apply("gt", ctx.reshape(lengths, [batch, 1]), 0, dtype="int64")
        last = [ctx.apply("where", has_steps, state, 0) for state in last]
    output = ctx.reshape(output, [steps, batch, directions, units])
    return ctx.permute(output, (1, 0, 2, 3) if layout else (0, 2, 1, 3)), *map(batch_second, last)


def _weights(
    ctx: Context,
    gates: str,
    of_input: Tensor,
    of_hidden: Tensor,
    bias: Tensor | None,
    peepholes: Tensor | None,
) -> recurrent.Weights:
    hidden = recurrent.packed(ctx, of_hidden, len(gates))
    candidate_bias = None
    if bias is not None:
        first, second = slicing.split(ctx, bias, [shape_of(of_hidden)[1]] * 2, 1)
        bias, candidate_bias = recurrent.biases(ctx, first, second, gates == "zrn")
    flat = flatten(ctx, of_input, 0, 1)
    return recurrent.Weights(flat, bias, hidden, None, candidate_bias, peepholes)


def _check_shape(name: str, x: Tensor | None, wanted: Sequence[Any]) -> None:
    """A dynamic size is left to the operators, which check it at the run."""
    if x is None:
        return
    static = (pair for pair in zip(shape_of(x), wanted) if all(isinstance(n, int) for n in pair))
    if rank_of(x) != len(wanted) or any(a != b for a, b in static):
        raise ValueError(f"its {name} must be {shape_text(wanted)}, not {shape_text(shape_of(x))}")


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[tuple[Any, ...]]:
    """Each takes the next alpha and beta, if it has any use for them."""
    supplies = iter(alphas), iter(betas)
    functions = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise Refused(f"with activation {name!r}")
        ours, defaults = _ACTIVATIONS[name.lower()]
        parameters = list(map(next, supplies, defaults))
        if None in parameters:
            raise Refused(f"with activation {name!r} and no alpha or beta for it")
        functions.append((ours, *parameters))
    return functions


def _by_direction(functions: list[Any], count: int, directions: int) -> tuple[list[Any], list[Any]]:
    """Of the first direction and of the last. `RNN`'s default lists two even for one."""
    if len(functions) not in (0, count * directions, 2 * count):
        raise ValueError(f"it needs {count * directions} activations, not {len(functions)}")
    return functions[:count], functions[(directions - 1) * count :][:count]
