"""From a Relax module and its weights to the graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.ir import Expr

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.op.registry import operator_of, options_of, type_of
from relay_frontend.transform.graph import Graph, Value


def read_relax(mod: tvm.IRModule, params: Mapping[str, Any]) -> Graph:
    """`main` as a graph. Its parameters that `params` names are weights, and the others inputs."""
    if not isinstance(mod, tvm.IRModule) or "main" not in (
        v.name_hint for v in mod.get_global_vars()
    ):
        raise TypeError(f"expected an IRModule with a function main, but got {type(mod).__name__}")
    main = mod["main"]
    notes = dict(main.attrs.items()) if main.attrs else {}
    names = [parameter.name for parameter in main.params]
    if "weight_names" in notes:
        names[int(notes["num_input"]) :] = map(str, notes["weight_names"])
    if unknown := [name for name in params if name not in names]:
        raise ValueError(f"params has {unknown[:5]}, which the module does not take")
    graph, values = Graph([], {}), dict[Expr, Any]()
    for name, parameter in zip(names, main.params, strict=True):
        values[parameter] = value = Value(*type_of(parameter), name in params, name)
        if value.is_constant:
            graph.weights[value] = _checked_weight(value, params[name])
        else:
            graph.inputs.append(value)

    def read(expr: Expr, layer: str) -> Any:
        if isinstance(expr, relax.Var):
            return values[expr]
        if isinstance(expr, relax.Tuple):
            return [read(field, layer) for field in expr.fields]
        if isinstance(expr, relax.TupleGetItem):
            return read(expr.tuple_value, layer)[expr.index]
        if isinstance(expr, tvm.ir.GenericConst):
            constant = Value(*type_of(expr), is_constant=True)
            graph.weights[constant] = expr.value.numpy()
            return constant
        if isinstance(expr, relax.Call) and (operator := operator_of(expr)):
            results = graph.add(
                operator, [read(arg, layer) for arg in expr.args], options_of(expr), layer
            )
            return results[0] if len(results) == 1 else results
        raise UnsupportedOperatorError({str(getattr(expr, "op", expr)): [layer]})

    layers = notes.get("layers", {})
    for binding in (binding for block in main.body.blocks for binding in block.bindings):
        values[binding.var] = read(
            binding.value, str(layers.get(binding.var.name, binding.var.name))
        )
    graph.outputs = _flattened(read(main.body.body, "the result"))
    return graph


def _checked_weight(value: Value, given: Any) -> np.ndarray:
    array = given.numpy() if isinstance(given, tvm.runtime.Tensor) else np.asarray(given)
    if not value.is_static or list(array.shape) != value.shape or array.dtype != value.dtype:
        raise ValueError(
            f"the weight {value.name!r} must be {value.dtype}{value.shape}, "
            f"but it is {array.dtype}{list(array.shape)}"
        )
    return array


def _flattened(result: Any) -> list[Value]:
    return (
        [result] if isinstance(result, Value) else [v for item in result for v in _flattened(item)]
    )
