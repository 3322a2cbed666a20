"""A captured program as a Relax module of our graph operators."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import tvm
from torch.export.graph_signature import InputKind
from torch.fx import Graph, Node, map_arg
from tvm import relax

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.complex_values import from_pairs
from relay_frontend.importing.tensors import Operand, Tensor, dtype_of, is_tensor, shape_of
from relay_frontend.pytorch.capture.constants import constants_read
from relay_frontend.pytorch.capture.program import Capture
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.importer.boundary import Boundary, inputs_of, outputs_of
from relay_frontend.pytorch.importer.converters import CONVERTERS, Context
from relay_frontend.pytorch.importer.graph_converter import (
    CustomConverters,
    GraphConverter,
    traced_value,
)
from relay_frontend.pytorch.importer.rounding import half_type_of, rounding_by_layer
from relay_frontend.pytorch.importer.symbols import Symbols
from relay_frontend.pytorch.internals import OpOverload, assert_
from relay_frontend.pytorch.nodes import (
    ancestors,
)
from relay_frontend.runtime import arrays
from relay_frontend.runtime.signature import Signature, TensorInfo
from topi_ext.language.dtypes import HALF_FLOATS
from topi_ext.language.sizes import Size

Imported = tuple[tvm.IRModule, dict[str, np.ndarray]]  # and its weights by name

_ASSERTED = "the model asserts something of its sizes"
_WEIGHT_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def import_program(
    captured: Capture,
    custom_convert_map: CustomConverters | None = None,
    outputs: Boundary | None = None,
    *,
    dot: str = ".",
) -> Imported:
    """`main(*inputs, *weights)`, and the weights by name. `outputs` replaces the model's own.

    `dot` joins the parts of a weight's name.
    """
    graph = captured.program.graph
    inputs = inputs_of(captured)
    outputs = outputs or outputs_of(captured)
    if not outputs.nodes:
        raise ValueError("the model returns no tensor, so there is nothing to compile")
    for name, node in outputs.nodes.items():
        if isinstance(result := traced_value(node), torch.Tensor) and result.is_complex():
            dtype_name(result.dtype, f"the result {name!r}")
    symbols = Symbols(captured, inputs)
    live = ancestors(outputs.nodes.values())
    weight_nodes, weights = _weights(captured, live, dot)
    infos = [_info(name, node, symbols.shapes[node]) for name, node in inputs.nodes.items()]
    parameters = _parameters(infos, weights)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        symbols.require(map_arg(node.args[0], traced_value), _ASSERTED)

    context = Context(parameters, symbols.require)
    converter = GraphConverter(context, symbols, custom_convert_map or {})
    results: list[Tensor] = []

    def convert() -> list[Tensor]:
        widened = map(context.widened, parameters)
        given = dict(zip([*inputs.nodes.values(), *weight_nodes], widened, strict=True))
        for node in (node for node in weight_nodes if traced_value(node).is_complex()):
            given[node] = from_pairs(context, given[node])
        if captured.declared is None:  # our own export has followed them
            given |= constants_read(captured.program)
        values = converter.run(graph, given, live)
        if converter.missing:
            raise UnsupportedOperatorError(dict(converter.missing))
        results.extend(_output(context, values[node], node) for node in outputs.nodes.values())
        return results

    module = context.write_main(convert)
    signature = Signature(
        tuple(infos),
        tuple(
            TensorInfo(name, _shape_as_text(symbols, node, result), dtype_of(result))
            for (name, node), result in zip(outputs.nodes.items(), results)
        ),
        inputs.structure,
        outputs.structure,
        *symbols.limits(),
        late_conditions=symbols.late_conditions(),
    )
    module["main"] = module["main"].with_attrs(
        {
            "num_input": len(infos),
            "weight_names": list(weights),
            "signature": signature.to_json(),
            "example": _example_sizes(symbols, inputs),
            "rounding": json.dumps(rounding_by_layer(live)),
        }
    )
    return module, weights


def import_operator(
    overload: OpOverload, arguments: Sequence[Any], parameters: Sequence[relax.Var]
) -> tvm.IRModule:
    """`main(*parameters)` as one call, with no trace: its converter must ask nothing of one."""
    if narrow := [dtype for dtype in map(dtype_of, parameters) if dtype in HALF_FLOATS]:
        raise ValueError(f"cannot compile {overload.overloadpacket} with dtype {narrow[0]}")
    context = Context(parameters, assert_)
    node = Graph().call_function(overload)
    context.start(node, node)

    def convert() -> list[Tensor]:
        result = CONVERTERS[str(overload)](context, *arguments)
        return list(map(context.emit_output, result if isinstance(result, list) else [result]))

    try:
        return context.write_main(convert)
    except Refused as refusal:
        raise ValueError(f"cannot compile {overload.overloadpacket} {refusal}") from None


def _parameters(inputs: Sequence[TensorInfo], weights: Mapping[str, np.ndarray]) -> list[relax.Var]:
    sizes: dict[int | str, Size] = {
        s: tvm.ir.Var(s, "int64") for info in inputs for s in info.shape if isinstance(s, str)
    }
    parameters = []
    for info in inputs:
        name = f"{info.name}:input" if info.name in weights else info.name  # weights bind by name
        shape = [sizes.get(size, size) for size in info.shape]
        parameters.append(relax.Var(name, relax.TensorType(shape, info.dtype)))
    for name, array in weights.items():
        parameters.append(relax.Var(name, relax.TensorType(array.shape, str(array.dtype))))
    return parameters


def _output(context: Context, value: Operand, node: Node) -> Tensor:
    """A size is returned as a tensor with no axes."""
    context.start(node, node)
    if not is_tensor(value):
        dtypes = {torch.SymFloat: "float64", torch.SymBool: "bool"}
        value = context.full((), value, dtypes.get(type(context.traced), "int64"))
    return context.emit_output(context.cast(value, half_type_of(node) or dtype_of(value)))


def _shape_as_text(symbols: Symbols, node: Node, result: Tensor) -> tuple[int | str, ...]:
    return tuple(map(symbols.text, getattr(traced_value(node), "shape", ()), shape_of(result)))


def _example_sizes(symbols: Symbols, inputs: Boundary) -> dict[str, int]:
    return {
        name: size.node.hint
        for node in inputs.nodes.values()
        for name, size in zip(symbols.shapes[node], traced_value(node).shape)
        if isinstance(name, str) and size.node.has_hint()
    }


def _weights(
    captured: Capture, live: set[Node], dot: str
) -> tuple[list[Node], dict[str, np.ndarray]]:
    program = captured.program
    tensors = {**program.constants, **program.state_dict}
    nodes = []
    weights = {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs):
        if node in live and spec.kind in _WEIGHT_KINDS:
            name = str(spec.target)
            tensor: Any = tensors[name]
            if tensor.is_complex():
                tensor = torch.view_as_real(tensor.detach().resolve_conj())
            dtype_name(tensor.dtype, f"weight {name!r}")
            nodes.append(node)
            name = name.replace(".", dot)
            if name in weights:
                raise ValueError(f"use_parser_friendly_name would name two weights {name!r}")
            weights[name] = arrays.to_numpy(tensor).copy()
    return nodes, weights


def _info(name: str, node: Node, shape: tuple[int | str, ...]) -> TensorInfo:
    return TensorInfo(name, shape, dtype_name(traced_value(node).dtype, f"input {name!r}"))
