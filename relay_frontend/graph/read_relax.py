"""From a Relax module and its weights to the graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.ir import Expr, Op, Var, is_prim_expr

from relay_frontend.errors import UnsupportedRelaxError
from relay_frontend.graph.ir import Graph, Value
from relay_frontend.graph.stock_operators import stock_operator
from relay_frontend.op.indexing import name_sizes
from relay_frontend.op.registry import operator_of, options_of, relax_names, type_of
from relay_frontend.runtime import arrays
from topi_ext.language.sizes import simplified

_CALL_TIR = Op.get("relax.call_tir")
_TENSOR_TO_SHAPE = Op.get("relax.tensor_to_shape")


def read_relax(mod: tvm.IRModule, params: Mapping[str, Any]) -> Graph:
    """`main` as a graph. Its parameters that `params` names are weights, and the others inputs."""
    if isinstance(mod, Expr | None) or (isinstance(mod, tvm.IRModule) and _has_empty_main(mod)):
        raise ValueError(
            "there is no main function, as happens with a bare expression: use "
            "tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(expr), expr))"
        )
    if not isinstance(mod, tvm.IRModule):
        raise TypeError(f"expected a Relax IRModule, but got {type(mod).__name__}")
    if "main" not in (functions := [name.name_hint for name in mod.get_global_vars()]):
        raise ValueError(f"the module needs a function named main, but it has {functions}")
    if any(_is_foreign(binding.value) for binding in _bindings(mod["main"])):
        with tvm.transform.PassContext():
            mod = relax.transform.LegalizeOps(skip_ops=relax_names())(mod)
    return _Reader(mod, params).read_main()


class _Reader:
    def __init__(self, mod: tvm.IRModule, params: Mapping[str, Any]) -> None:
        self._mod = mod
        self._graph = Graph([], {})
        self._values: dict[Expr, Any] = {}  # a `Value`, or a nest of lists of them
        self._main = main = mod["main"]
        self._notes = notes = dict(main.attrs.items()) if main.attrs else {}
        self._graph.example_sizes = {str(s): int(n) for s, n in notes.get("example", {}).items()}
        self._counts: dict[Expr, Value] = {}  # the tensor behind each `tensor_to_shape`
        self._missing: dict[str, list[str]] = {}
        names = [parameter.name for parameter in main.params]
        if "weight_names" in notes:
            names[int(notes["num_input"]) :] = map(str, notes["weight_names"])
        if unknown := [name for name in params if name not in names]:
            raise ValueError(f"params has {unknown[:5]}, which the module does not take")
        weights_from = int(notes.get("num_input", 0))
        for position, (name, parameter) in enumerate(zip(names, main.params, strict=True)):
            is_weight = position >= weights_from and name in params
            self._values[parameter] = value = Value(*type_of(parameter), is_weight, name)
            if is_weight:
                self._graph.weights[value] = _checked_weight(value, params[name])
            else:
                self._graph.inputs.append(value)

    def read_main(self) -> Graph:
        layers = self._notes.get("layers", {})
        for binding in _bindings(self._main):
            layer = str(layers.get(binding.var.name, binding.var.name))
            if isinstance(binding, relax.MatchCast):
                self._name_sizes(binding, layer)
            elif _reads_sizes(binding.value):
                self._counts[binding.var] = self._read(binding.value.args[0], layer)
            else:
                self._values[binding.var] = self._read(binding.value, layer)
        self._graph.outputs = _flattened(self._read(self._main.body.body, "the result"))
        if self._missing:
            raise UnsupportedRelaxError(self._missing)
        return self._graph

    def _name_sizes(self, binding: relax.MatchCast, layer: str) -> None:
        """The one cast that can be compiled: of `tensor_to_shape`, to a shape of new names."""
        names = tuple(getattr(binding.ty, "values", None) or ())
        if binding.value not in self._counts or not all(isinstance(name, Var) for name in names):
            raise UnsupportedRelaxError({"match_cast": [layer]})
        self._graph.add(name_sizes, [self._counts[binding.value]], {"names": names}, layer)

    def _read(self, expr: Expr, layer: str) -> Any:
        if isinstance(expr, relax.Var):
            return self._values[expr]
        if isinstance(expr, relax.Tuple):
            return [self._read(field, layer) for field in expr.fields]
        if isinstance(expr, relax.TupleGetItem):
            return self._read(expr.tuple_value, layer)[expr.index]
        if isinstance(expr, tvm.ir.GenericConst):
            constant = Value(*type_of(expr), is_constant=True)
            self._graph.weights[constant] = expr.value.numpy()
            return constant
        if not isinstance(expr, relax.Call):
            raise UnsupportedRelaxError({type(expr).__name__: [layer]})
        results = self._read_call(expr, layer)
        return results if isinstance(expr.ty, tvm.ir.TupleType) else results[0]

    def _read_call(self, call: relax.Call, layer: str) -> list[Value]:
        if operator := operator_of(call):
            inputs = [self._read(arg, layer) for arg in call.args]
            return self._graph.add(operator, inputs, options_of(call), layer)
        is_kernel = call.op.same_as(_CALL_TIR)
        name = call.args[0].name_hint if is_kernel else getattr(call.op, "name", "a function call")
        parts = call.ty.fields if isinstance(call.ty, tvm.ir.TupleType) else [call.ty]
        try:
            types = [type_of(relax.Var("result", ty)) for ty in parts]
        except TypeError:  # nothing after it can be read without its shape
            raise UnsupportedRelaxError(self._missing | {name: [layer]}) from None
        if is_kernel and (operator := stock_operator(name, self._mod[name])):
            args = call.args[1].fields
            inputs = [self._read(arg, layer) for arg in args if not is_prim_expr(arg)]
            scalars = tuple(simplified(arg) for arg in args if is_prim_expr(arg))
            shapes = tuple(tuple(shape) for shape, _ in types)
            return self._graph.add(operator, inputs, {"scalars": scalars, "shapes": shapes}, layer)
        self._missing.setdefault(name, []).append(layer)
        return [Value(shape, dtype) for shape, dtype in types]


def _has_empty_main(mod: tvm.IRModule) -> bool:
    """What `from_expr` makes of anything but a function."""
    return any(name.name_hint == "main" and mod[name] is None for name in mod.get_global_vars())


def _bindings(function: relax.Function) -> list[relax.Binding]:
    return [binding for block in function.body.blocks for binding in block.bindings]


def _is_foreign(expr: Expr) -> bool:
    return isinstance(expr, relax.Call) and operator_of(expr) is None and not _reads_sizes(expr)


def _reads_sizes(expr: Expr) -> bool:
    return isinstance(expr, relax.Call) and expr.op.same_as(_TENSOR_TO_SHAPE)


def _checked_weight(value: Value, given: Any) -> np.ndarray:
    array = arrays.to_numpy(given)
    if not value.is_static or list(array.shape) != value.shape or array.dtype != value.dtype:
        raise ValueError(
            f"the weight {value.name!r} must be {value.dtype}{value.shape}, "
            f"but it is {array.dtype}{list(array.shape)}"
        )
    return array


def _flattened(result: Any) -> list[Value]:
    if isinstance(result, Value):
        return [result]
    return [value for item in result for value in _flattened(item)]
