"""A captured program as a Relax module of our graph operators."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import tvm
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node, map_arg
from tvm import relax

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.op import movement
from relay_frontend.pytorch.capture.mutation import pure_twin
from relay_frontend.pytorch.capture.program import Capture
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.importer.boundary import Boundary, inputs_of, outputs_of
from relay_frontend.pytorch.importer.converters import (
    CONVERTERS,
    Context,
    Refused,
    is_tensor,
    shape_of,
)
from relay_frontend.pytorch.importer.decompose import decompose
from relay_frontend.pytorch.importer.symbols import Symbols
from relay_frontend.pytorch.internals import HigherOrderOperator, OpOverload, schema_of, tree_leaves
from relay_frontend.pytorch.nodes import (
    ancestors,
    layer_of,
    named_arguments,
    operator_name,
    place_of,
)
from relay_frontend.runtime.signature import Signature, TensorInfo

CustomConverters = Mapping[str, Callable[[list[Any], list[Any]], Any]]
Imported = tuple[tvm.IRModule, dict[str, np.ndarray]]  # and its weights by name

_ASSERTED = "the model asserts something of its sizes"
_WEIGHT_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def import_program(
    captured: Capture,
    custom_convert_map: CustomConverters | None = None,
    outputs: Boundary | None = None,
) -> Imported:
    """`main(*inputs, *weights)`, and the weights by name. `outputs` replaces the model's own."""
    graph = captured.program.graph
    inputs, outputs = inputs_of(captured), outputs or outputs_of(captured)
    if not outputs.nodes:
        raise ValueError("the model returns no tensor, so there is nothing to compile")
    symbols = Symbols(captured, inputs)
    assertions = graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default)
    live = ancestors(outputs.nodes.values())
    weight_nodes, weights = _weights(captured, live)

    infos = [_info(name, node, symbols.shapes[node]) for name, node in inputs.nodes.items()]
    sizes: dict[int | str, Any] = {
        s: tvm.ir.Var(s, "int64") for info in infos for s in info.shape if isinstance(s, str)
    }
    parameters = {}
    for node, info in zip(inputs.nodes.values(), infos):
        name = f"{info.name}:input" if info.name in weights else info.name  # weights bind by name
        shape = [sizes.get(size, size) for size in info.shape]
        parameters[node] = relax.Var(name, relax.TensorType(shape, info.dtype))
    for node, (name, array) in zip(weight_nodes, weights.items()):
        parameters[node] = relax.Var(name, relax.TensorType(array.shape, str(array.dtype)))
    for node in assertions:
        symbols.require(map_arg(node.args[0], _traced), _ASSERTED)

    builder = relax.BlockBuilder()
    context = Context(builder, symbols.require, sizes.values())
    importer = _Importer(context, symbols, custom_convert_map or {})
    with builder.function("main", list(parameters.values())):
        try:
            with builder.dataflow():
                values = importer.run(graph, dict(parameters), live)
                if importer.missing:
                    raise UnsupportedOperatorError(dict(importer.missing))
                results = [context.emit_output(values[n], n) for n in outputs.nodes.values()]
        except Exception:
            builder._end_block()  # or TVM prints a warning as it frees the builder
            raise
        builder.emit_func_output(relax.Tuple(results))

    shapes = [
        tuple(map(symbols.text, getattr(_traced(node), "shape", ()), shape_of(result)))
        for node, result in zip(outputs.nodes.values(), results)
    ]
    signature = Signature(
        tuple(infos),
        tuple(
            TensorInfo(name, shape, str(result.ty.dtype))
            for name, shape, result in zip(outputs.nodes, shapes, results)
        ),
        inputs.structure,
        outputs.structure,
        *symbols.limits(),
        late_conditions=symbols.late_conditions(),
    )
    module = builder.get()
    module["main"] = module["main"].with_attrs(
        {
            "num_input": len(infos),
            "weight_names": list(weights),
            "signature": signature.to_json(),
            "layers": context.layers,
            "example": {
                name: size.node.hint
                for node in inputs.nodes.values()
                for name, size in zip(symbols.shapes[node], _traced(node).shape)
                if isinstance(name, str) and size.node.has_hint()
            },
        }
    )
    return module, weights


class _Importer:
    """Converts nodes in order, and goes on past those that it cannot, so as to list them all."""

    def __init__(self, context: Context, symbols: Symbols, custom: CustomConverters) -> None:
        self._context, self._symbols = context, symbols
        self._custom = {name.replace("::", "."): convert for name, convert in custom.items()}
        self.missing: dict[str, list[str]] = defaultdict(list)

    def run(
        self, graph: Graph, values: dict[Node, Any], live: set[Node], within: Node | None = None
    ) -> dict[Node, Any]:
        """Extend `values` to all `live` nodes. `within` is the node that `graph` decomposes."""
        for node in graph.nodes:
            if node not in live or node in values:
                continue
            try:
                values[node] = self._convert(node, values, within or node)
            except Refused as refusal:
                if within:
                    raise
                culprit = node.args[0] if node.target is operator.getitem else node
                name = f"{operator_name(culprit.target)} {refusal}".strip()
                self.missing[name].append(layer_of(node))
                values[node] = _stand_in(_traced(node))
            except ValueError as error:
                if within:
                    raise
                if not self.missing:  # otherwise a stand-in's unknown sizes may be the cause
                    raise ValueError(f"{place_of(node)}: {error}") from error
                values[node] = _stand_in(_traced(node))
        return values

    def _convert(self, node: Node, values: dict[Node, Any], origin: Node) -> Any:
        if node.op == "placeholder":
            return _traced(node)  # an argument that is not a tensor
        if node.op == "get_attr":
            return self._constant(node, origin)
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if node.target is operator.getitem:
            if args[0][args[1]] is None:
                raise Refused(f"with its result {args[1]} in use")
            return args[0][args[1]]

        target = pure_twin(node) or node.target
        key = operator_name(target)
        if isinstance(target, OpOverload):
            key, named = str(target), map_arg(named_arguments(node), values.__getitem__)
            keywords = {p.name for p in schema_of(target).arguments if p.kwarg_only}
            args = tuple(value for name, value in named.items() if name not in keywords)
            kwargs = {name: named[name] for name in named if name in keywords}
        for value in tree_leaves(_traced(node)):
            if isinstance(value, torch.Tensor) and not _is_compilable(value):
                raise Refused(f"with dtype {str(value.dtype).removeprefix('torch.')}")

        self._context.start(node, origin)
        if custom := self._custom.get(key) or self._custom.get(operator_name(target)):
            inputs = [*args, *kwargs.values()]
            result = custom(inputs, [_dtype_or_none(value) for value in inputs])
        elif key in CONVERTERS:
            result = CONVERTERS[key](self._context, *args, **kwargs)
        elif target is torch.ops.higher_order.cond:
            result = self._cond(node, origin, *args)
        elif isinstance(target, HigherOrderOperator):
            raise Refused()
        elif parts := decompose(node, _Kept(self._custom)):
            return self._inline(parts, [values[source] for source in node.all_input_nodes], origin)
        elif any(name.startswith(f"{operator_name(target)}.") for name in CONVERTERS):
            raise Refused(f"in its overload {key.rpartition('.')[2]!r}")
        else:
            raise Refused()
        return self._checked(result, _traced(node))

    def _inline(self, parts: GraphModule, arguments: list[Any], origin: Node) -> Any:
        values = dict(zip(parts.graph.find_nodes(op="placeholder"), arguments))
        output = parts.graph.output_node()
        self.run(parts.graph, values, ancestors(output.all_input_nodes), origin)
        return map_arg(output.args[0], values.__getitem__)

    def _cond(self, node: Node, origin: Node, test: Any, *rest: Any) -> list[Any]:
        """Both branches run, and `test` picks the results."""
        context, (*branches, operands) = self._context, rest
        test = context.cast(test, "bool") if is_tensor(test) else context.full((), test, "bool")
        test = context.reshape(test, ())
        results = []
        for branch, is_taken in zip(
            branches, (test, context.apply("logical_not", test, dtype="bool"))
        ):
            with context.only_if(is_taken):
                results.append(self._inline(branch, list(operands), origin))
        context.start(node, origin)
        chosen = []
        for a, b in zip(*results, strict=True):
            is_pair = is_tensor(a) and is_tensor(b) and len(shape_of(a)) == len(shape_of(b))
            if not is_pair or not all(map(context.same, shape_of(a), shape_of(b))):
                raise Refused("whose branches do not give tensors of one shape")
            chosen.append(context.apply("where", test, a, b, dtype=str(a.ty.dtype)))
        return chosen

    def _constant(self, node: Node, origin: Node) -> relax.Expr:
        value = getattr(node.graph.owning_module, str(node.target))
        if isinstance(value, GraphModule):
            return value  # a branch or a body
        value = getattr(value, "constant", value)  # a fake tensor remembers a literal's value
        if value is None:
            raise Refused()
        self._context.start(node, origin)
        dtype = dtype_name(value.dtype, "a constant")
        if value.numel() != 1:
            return self._context.emit(relax.const(value.numpy(force=True).copy(), dtype))
        return self._context.emit(
            movement.full(shape=tuple(value.shape), value=value.item(), dtype=dtype)
        )

    def _checked(self, result: Any, traced: Any) -> Any:
        """`result`, bound to variables, if its type is the one that PyTorch found."""
        if isinstance(traced, tuple | list):
            if isinstance(result, relax.Expr):
                whole = self._context.emit(result)
                result = [relax.TupleGetItem(whole, index) for index in range(len(traced))]
            return [self._checked(part, value) for part, value in zip(result, traced, strict=True)]
        if isinstance(traced, torch.SymInt):
            self._symbols.bind(traced, result)
        if not isinstance(traced, torch.Tensor) or result is None:
            return result
        if not isinstance(result, relax.Expr):
            raise ValueError(f"the converter must return a Relax expression, not {result!r}")
        result = self._context.emit(result)
        ours, theirs = shape_of(result), [_static(size) for size in traced.shape]
        dtype = dtype_name(traced.dtype, "the result")
        if (
            str(result.ty.dtype) != dtype
            or len(ours) != len(theirs)
            or any(isinstance(a, int) and b not in (a, None) for a, b in zip(ours, theirs))
        ):
            raise ValueError(
                f"the converter gave {result.ty.dtype}{ours}, "
                f"but PyTorch gives {dtype}{tuple(traced.shape)}"
            )
        for size, own in zip(traced.shape, ours):
            self._symbols.bind(size, own)
        if any(b is not None and not isinstance(a, int) for a, b in zip(ours, theirs)):
            # The guards fix a size that our formula leaves open, and later nodes rely on it.
            return self._context.reshape(
                result, [a if b is None else b for a, b in zip(ours, theirs)]
            )
        return result


class _Kept:
    """The operators that must reach a converter whole."""

    def __init__(self, custom: CustomConverters) -> None:
        self._names = {*CONVERTERS, *custom}

    def __contains__(self, overload: object) -> bool:
        return overload in self._names or str(overload).rpartition(".")[0] in self._names


def _weights(captured: Capture, live: set[Node]) -> tuple[list[Node], dict[str, np.ndarray]]:
    program = captured.program
    tensors = {**program.constants, **program.state_dict}
    nodes, weights = [], {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs):
        if node in live and spec.kind in _WEIGHT_KINDS:
            name = str(spec.target)
            tensor: Any = tensors[name]
            dtype_name(tensor.dtype, f"weight {name!r}")
            nodes.append(node)
            weights[name] = tensor.numpy(force=True).copy()
    return nodes, weights


def _info(name: str, node: Node, shape: tuple[int | str, ...]) -> TensorInfo:
    return TensorInfo(name, shape, dtype_name(_traced(node).dtype, f"input {name!r}"))


def _traced(node: Node) -> Any:
    return node.meta.get("val")


def _static(size: int | torch.SymInt) -> int | None:
    return size.node.maybe_as_int() if isinstance(size, torch.SymInt) else size


def _is_compilable(tensor: torch.Tensor) -> bool:
    try:
        return bool(dtype_name(tensor.dtype, ""))
    except ValueError:
        return False


def _dtype_or_none(value: Any) -> str | None:
    return str(value.ty.dtype) if is_tensor(value) else None


def _stand_in(traced: Any) -> Any:
    """A value of the right type, in place of one that cannot be computed."""
    if isinstance(traced, tuple | list):
        return [_stand_in(part) for part in traced]
    if not isinstance(traced, torch.Tensor):
        return tvm.ir.Var("unknown", "int64")
    shape = [_stand_in(size) if _static(size) is None else _static(size) for size in traced.shape]
    dtype = dtype_name(traced.dtype, "") if _is_compilable(traced) else "float32"
    return relax.Var("unknown", relax.TensorType(shape, dtype))
