"""What simple constants will turn out to be, before `prepare` has worked them out.

Passes decide by these arrays. No model computes with them.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from relay_frontend.graph.ir import Graph, KernelCall, Node, Value
from relay_frontend.op import movement
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.matmul import linear, matmul
from relay_frontend.op.narrow import dequantize, quantize
from relay_frontend.op.normalization import norm_scale
from relay_frontend.op.registry import Operator
from topi_ext.language.dtypes import is_float_type

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cast": lambda x: x,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "clamp": np.clip,
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
}


def _elementwise(*arrays: np.ndarray, function: str, dtype: str, operands: Any) -> Any:
    if function not in _FUNCTIONS or not is_float_type(dtype):
        return None
    remaining = iter(arrays)
    given = [next(remaining) if n is None else n for n in operands] if operands else arrays
    return _FUNCTIONS[function](*(np.asarray(operand, dtype) for operand in given))


def _quantize(data: Any, scale: Any, zero_point: Any, **options: Any) -> Any:
    real = np.dtype(options["arithmetic"]).type
    steps = (
        data.astype(real) / real(scale)
        if options["divides"]
        else data.astype(real) * real(1 / scale)
    )
    integers = np.clip(np.rint(steps) + real(zero_point), options["low"], options["high"])
    return np.nan_to_num(integers, nan=options["if_nan"]).astype(options["dtype"])


def _dequantize(*arrays: np.ndarray, arithmetic: str) -> Any:
    data, scale, zero_point = (array.astype(arithmetic) for array in arrays)
    return ((data - zero_point) * scale).astype("float32")


_OPERATORS: dict[Operator, Callable[..., Any]] = {
    elementwise: _elementwise,
    quantize: _quantize,
    dequantize: _dequantize,
    norm_scale: lambda variance, weight, eps: weight / np.sqrt(variance + eps),
    matmul: np.matmul,
    linear: lambda data, weight, bias=None: data @ weight.T + (0 if bias is None else bias),
    movement.reshape: lambda data, shape: data.reshape(shape),
    movement.permute: lambda data, axes: data.transpose(axes),
    movement.expand: lambda data, shape: np.broadcast_to(data, shape),
    movement.full: lambda shape, value, dtype: np.full(shape, value).astype(dtype),
    movement.concat: lambda *parts, axis: np.concatenate(parts, axis),
    movement.strided_slice: lambda data, axis, start, length, step: data.take(
        start + step * np.arange(length), axis
    ),
}


class Constants:
    def __init__(self, weights: Mapping[Value, np.ndarray]) -> None:
        self._arrays: dict[Value, np.ndarray | None] = dict(weights)
        self._producers: dict[Value, Node | KernelCall] = {}
        self._followed = 0  # nodes

    def follow(self, graph: Graph) -> None:
        """Take in the nodes that a growing graph has gained."""
        self._producers |= {v: node for node in graph.nodes[self._followed :] for v in node.outputs}
        self._followed = len(graph.nodes)

    def array(self, value: Value) -> np.ndarray | None:
        """None if it takes an operator that is not listed here."""
        pending = [value]
        while pending:
            if pending[-1] in self._arrays:
                pending.pop()
            elif unknown := self._unknown(self._producers[pending[-1]].inputs):
                pending += unknown
            else:
                self._arrays[pending[-1]] = self._result(self._producers[pending[-1]])
        return self._arrays[value]

    def _unknown(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in values if value not in self._arrays]

    def _result(self, node: Node | KernelCall) -> np.ndarray | None:
        arrays = [self._arrays[value] for value in node.inputs]
        if not isinstance(node, Node) or node.operator not in _OPERATORS:
            return None
        if any(array is None for array in arrays):
            return None
        with np.errstate(all="ignore"):
            result = _OPERATORS[node.operator](*arrays, **node.options)
        return None if result is None else np.asarray(result)
