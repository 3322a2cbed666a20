"""Finding how to convert each node of a graph: a fold, a converter, or its function's body."""

import inspect
from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto
from tvm import relax

from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import is_tensor
from relay_frontend.onnx import converters  # noqa: F401  # fills the table
from relay_frontend.onnx.context import CONVERTERS, Context, Declined
from relay_frontend.onnx.converters import early_returns
from relay_frontend.onnx.folding import FOLDS, MOST_ELEMENTS
from relay_frontend.onnx.functions import DEEPEST, Functions, schema_of, with_attributes
from relay_frontend.onnx.nodes import layer_of, names_read, needed_nodes, operator_of
from relay_frontend.onnx.reading import NEWEST_OPSET, OLDEST_OPSET, domain_of, graphs_in, opsets_of
from relay_frontend.onnx.values import (
    Known,
    Value,
    array_of,
    dtype_named,
    dtype_of,
    element_type,
    shape_of,
)
from topi_ext.language.dtypes import HALF_FLOATS, is_float_type

# By "domain::Name": a function of the node's inputs and of its attributes.
CustomConverters = Mapping[str, Callable[[list[Any], dict[str, Any]], Any]]

_MOST_NODES = 2**20  # with functions inlined, each of which may call the next one twice
_LAYERS = ("Conv", "Gemm", "MatMul")
_OF_BAD_FILES = (ValueError, TypeError, LookupError, ArithmeticError)


@dataclass(frozen=True)
class Typed:
    """A value, and its dtype in the file. That differs from its own if it is a 16-bit float."""

    value: Value
    dtype: str


class _Lost:
    """Stands for what a node that was refused would have made."""


@dataclass(frozen=True)
class _Scope:
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)  # `Typed`, `Refused` or `_Lost`
    depth: int = 0


class GraphConverter:
    """Converts nodes in order, and goes on past those that it cannot, so as to list them all."""

    def __init__(self, context: Context, model: onnx.ModelProto, custom: CustomConverters) -> None:
        self._context = context
        self._custom = custom
        self._model = model
        self._functions = Functions(model)
        self.missing: dict[str, list[str]] = defaultdict(list)
        self.rounding: dict[str, str] = {}  # each layer's dtype in the file
        self.values: dict[str, Any] = {}  # of the model's own graph, by name

    def run(self, given: Mapping[str, Typed], outputs: Sequence[str]) -> list[Typed]:
        """The values of `outputs`, unless anything is `missing`."""
        if self._functions.length(self._model.graph.node) > _MOST_NODES:
            raise ValueError(
                f"with its functions inlined, the model has over {_MOST_NODES:,} nodes"
            )
        scope = _Scope(opsets_of(self._model.opset_import), ChainMap(self.values))
        self.values |= given
        _add_constants(self._model.graph, scope)
        for node in needed_nodes(self._model.graph.node, outputs):
            layer = layer_of(node)
            self._context.enter("node", layer)
            results: Sequence[Any] = [_Lost] * len(node.output)
            try:
                if not any(scope.values.get(name) is _Lost for name in names_read(node)):
                    results = self._convert(node, scope, layer)
                elif not self._is_known(node, scope):
                    raise Refused()
            except Refused as refusal:
                self.missing[f"{operator_of(node)} {refusal}".strip()].append(layer)
            except _OF_BAD_FILES as error:
                raise ValueError(f"{operator_of(node)} (in {layer}): {error}") from error
            self.values.update(zip(node.output, results))
        return [] if self.missing else [_looked_up(name, scope) for name in outputs]

    def _is_known(self, node: NodeProto, scope: _Scope) -> bool:
        name = operator_of(node)
        is_ours = name in CONVERTERS or name in self._custom or name in ("If", "CastLike")
        return is_ours or self._functions.has(node, scope.opsets)

    def _convert(self, node: NodeProto, scope: _Scope, layer: str) -> Sequence[Typed | None]:
        name = operator_of(node)
        if not self._is_known(node, scope):
            raise Refused()
        if scope.depth > DEEPEST:
            raise ValueError(f"its functions and branches nest more than {DEEPEST} deep")
        opset = scope.opsets.get(domain_of(node), 0)
        if not domain_of(node) and not OLDEST_OPSET <= opset <= NEWEST_OPSET:
            raise Refused(f"of opset {opset}, which is not from {OLDEST_OPSET} to {NEWEST_OPSET}")
        inputs = [_looked_up(name, scope) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if name == "If":
            return self._branch(node, inputs, scope, layer)
        _check(node, scope.opsets)
        _check_kinds(node, scope.opsets, inputs)
        if name == "CastLike":
            to = element_type(_present(inputs)[1].dtype)
            node, inputs = (
                onnx.helper.make_node("Cast", node.input[:1], node.output, to=to),
                inputs[:1],
            )
        first = next((x.dtype for x in _present(inputs)), "float32")
        if name in _LAYERS and is_float_type(first):
            self.rounding[layer] = first
        try:
            results = self._by_operator(node, opset, [x and x.value for x in inputs])
        except Declined as declined:
            types = [x and _type_proto(x) for x in inputs]
            if not (body := self._functions.body(node, scope.opsets, types)):
                raise Refused(*declined.args) from None
            return self._inline(body, node, inputs, scope, layer)
        half = _half_type(node, inputs)
        return [self._typed(result, half) for result in results]

    def _by_operator(self, node: NodeProto, opset: int, inputs: list[Any]) -> Sequence[Any]:
        name, context = operator_of(node), self._context
        if name not in self._custom and name not in CONVERTERS:
            raise Declined
        attributes = {attribute.name: _value_of(attribute) for attribute in node.attribute}
        given = [x for x in inputs if x is not None]
        dtype = next((dtype_of(x) for x in given if not isinstance(x, list)), "float32")
        context.start(opset, dtype, list(map(bool, node.output)))

        def with_tensors(count: int | None) -> list[Any]:
            made = [x if x is None else context.tensor(x) for x in inputs[:count]]
            return [*made, *inputs[len(made) :]]

        if name in self._custom:
            result = self._custom[name](with_tensors(None), attributes)
            result = tuple(result) if isinstance(result, list) else result
        else:
            converter = CONVERTERS[name]
            _check_attributes(converter.convert, attributes)
            result = self._folded(name, inputs, attributes)
            if result is None:
                result = converter.convert(context, *with_tensors(converter.tensors), **attributes)
        if isinstance(result, relax.Call) and not is_tensor(whole := context.emit(result)):
            result = tuple(relax.TupleGetItem(whole, i) for i in range(len(whole.ty.fields)))
        elif isinstance(result, relax.Call):
            result = whole
        results = list(result) if isinstance(result, tuple) else [result]
        results += [None] * (len(node.output) - len(results))
        for place, (output, result) in enumerate(zip(node.output, results)):
            if output and result is None:
                raise Refused(f"with its result {place} in use")
        return results

    def _folded(self, name: str, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
        given = (x for x in inputs if x is not None)
        if name in FOLDS and all(
            isinstance(x, Known) and x.array.size <= MOST_ELEMENTS for x in given
        ):
            try:
                return FOLDS[name](self._context, *inputs, **attributes)
            except Declined:
                pass
        return None

    def _typed(self, result: Any, half: str | None) -> Typed | None:
        if result is None:
            return None
        if isinstance(result, list):
            return Typed(result, half or next(map(dtype_of, result), "float32"))
        value = result if isinstance(result, Known) else self._context.emit(result)
        return Typed(value, half if half and dtype_of(value) == "float32" else dtype_of(value))

    def _branch(self, node: NodeProto, inputs: list[Any], scope: _Scope, layer: str) -> list[Typed]:
        (test,) = (x.value for x in inputs)
        if not isinstance(test, Known):
            raise Refused("on data")
        (is_true,) = test.items
        branches = {attribute.name: attribute.g for attribute in node.attribute}
        graphs = branches["then_branch"], branches["else_branch"]
        if test.is_numeric:
            return self._results_of(graphs[not is_true], scope, layer)
        if not any(map(early_returns.is_constant, graphs)):
            raise Refused("on a dynamic size")
        with self._context.maybe_unused():
            sides = [self._results_of(graph, scope, layer) for graph in graphs]
        return [
            Typed(early_returns.either(self._context, is_true, a.value, b.value), a.dtype)
            for a, b in zip(*sides, strict=True)
        ]

    def _results_of(self, graph: GraphProto, scope: _Scope, layer: str) -> list[Typed]:
        inner = replace(scope, values=scope.values.new_child(), depth=scope.depth + 1)
        _add_constants(graph, inner)
        return self._within(graph.node, [output.name for output in graph.output], inner, layer)

    def _inline(
        self, body: FunctionProto, node: NodeProto, inputs: list[Any], scope: _Scope, layer: str
    ) -> list[Typed | None]:
        given = {name: x for name, x in zip(body.input, inputs) if x is not None}
        opsets = {**scope.opsets, **opsets_of(body.opset_import)}
        nodes = list(with_attributes(body, node, absent=set(body.input) - set(given)))
        wanted = [own for own, name in zip(body.output, node.output) if name]
        results = self._within(
            nodes, wanted, _Scope(opsets, ChainMap(given), scope.depth + 1), layer
        )
        return list(map(dict(zip(wanted, results)).get, body.output))

    def _within(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: _Scope, layer: str
    ) -> list[Typed]:
        for node in needed_nodes(nodes, outputs):
            try:
                scope.values.update(zip(node.output, self._convert(node, scope, layer)))
            except Refused as refusal:
                raise Refused(f"with {operator_of(node)} {refusal}".strip()) from None
        return [_looked_up(name, scope) for name in outputs]


def _add_constants(graph: GraphProto, scope: _Scope) -> None:
    for tensor in graph.initializer:
        if tensor.name not in scope.values.maps[0]:
            try:
                array = array_of(tensor)
                scope.values[tensor.name] = Typed(Known.of(array), array.dtype.name)
            except Refused as refusal:  # it matters only to a node that reads it
                scope.values[tensor.name] = refusal
    for sparse in graph.sparse_initializer:
        scope.values[sparse.values.name] = Refused("with a sparse weight")


def _looked_up(name: str, scope: _Scope) -> Typed:
    found = scope.values.get(name)
    if isinstance(found, Refused):
        raise found
    if not isinstance(found, Typed):
        raise ValueError(f"nothing in the model makes {name!r}")
    return found


def _present(inputs: Sequence[Typed | None]) -> list[Typed]:
    return [x for x in inputs if x is not None]


def _check(node: NodeProto, opsets: Mapping[str, int]) -> None:
    """Against the standard's schema: the number of its inputs, and its attributes' types."""
    if domain_of(node) or graphs_in(node):
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {node.domain: opsets[""]}
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        if "deprecated" not in str(error):
            raise ValueError(str(error).partition("\n")[0]) from None


def _check_kinds(
    node: NodeProto, opsets: Mapping[str, int], inputs: Sequence[Typed | None]
) -> None:
    """Converters count on floats, integers and sequences being where the standard has them."""
    schema = schema_of(node, opsets)
    for place, x in enumerate(inputs if schema and schema.inputs else ()):
        assert schema
        formal = schema.inputs[min(place, len(schema.inputs) - 1)]
        if x is None:
            if formal.option != formal.option.Optional:
                raise ValueError(f"its input {formal.name} is missing")
            continue
        is_sequence = isinstance(x.value, list)
        kind = "seq" if is_sequence else f"tensor({x.dtype}"
        if _kind(kind) not in map(_kind, formal.types):
            given = "a sequence" if is_sequence else f"a tensor of {x.dtype}"
            raise ValueError(f"its input {formal.name} cannot be {given}")


def _kind(type_name: str) -> str:
    return next((kind for kind in ("seq", "bool", "int") if kind in type_name), "float")


def _check_attributes(convert: Callable[..., Any], attributes: Mapping[str, Any]) -> None:
    parameters = inspect.signature(convert).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name in attributes:
        if name not in parameters and not takes_any:
            raise Refused(f"with the attribute {name}")


def _value_of(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return Known.of(array_of(value))
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


def _half_type(node: NodeProto, inputs: Sequence[Typed | None]) -> str | None:
    """The 16-bit type of the node's float results in the file, if they have one."""
    dtypes = [x.dtype for x in _present(inputs) if is_float_type(x.dtype)]
    if node.op_type == "OneHot":
        dtypes = [_present(inputs)[-1].dtype]
    for attribute in node.attribute:
        if attribute.name == "value" and attribute.HasField("t"):
            dtypes = [dtype_named(attribute.t.data_type)]
        elif attribute.name in ("to", "dtype", "output_dtype") and attribute.i:
            dtypes = [dtype_named(attribute.i)]
    return dtypes[0] if dtypes and dtypes[0] in HALF_FLOATS else None


def _type_proto(x: Typed) -> onnx.TypeProto:
    if isinstance(x.value, list):
        raise Refused("on a sequence")
    shape = [size if isinstance(size, int) else None for size in shape_of(x.value)]
    return onnx.helper.make_tensor_type_proto(element_type(x.dtype), shape)
