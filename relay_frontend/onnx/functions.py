"""Operators that are defined by other operators, in the model or in the standard."""

from collections.abc import Container, Iterator, Mapping, Sequence

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from relay_frontend.onnx.reading import domain_of, graphs_in

DEEPEST = 32  # functions and branches within each other


class Functions:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._own = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self._lengths: dict[tuple[str, str, str], int] = {}

    def length(self, nodes: Sequence[NodeProto], depth: int = 0) -> int:
        """How many they are with the model's functions inlined. Too deep a call is not counted."""
        total = len(nodes)
        for node in nodes if depth <= DEEPEST else ():
            total += sum(self.length(graph.node, depth + 1) for graph in graphs_in(node))
            if (key := _key(node)) in self._own and key not in self._lengths:
                self._lengths[key] = 0  # for a function that calls itself
                self._lengths[key] = self.length(self._own[key].node, depth + 1)
            total += self._lengths.get(key, 0)
        return total

    def has(self, node: NodeProto, opsets: Mapping[str, int]) -> bool:
        schema = schema_of(node, opsets)
        is_defined = schema and (schema.has_function or schema.has_context_dependent_function)
        return bool(is_defined) or _key(node) in self._own

    def body(
        self, node: NodeProto, opsets: Mapping[str, int], types: Sequence[onnx.TypeProto | None]
    ) -> FunctionProto | None:
        """For this node's attributes, and inputs of these `types`."""
        if _key(node) in self._own:
            return self._own[_key(node)]
        if not (schema := schema_of(node, opsets)):
            return None
        opset = opsets[domain_of(node)]
        if versions := schema.context_dependent_function_opset_versions:
            given = [*types, *[None] * (len(node.input) - len(types))]
            text = schema.get_context_dependent_function_with_opset_version(
                _nearest(versions, opset),
                node.SerializeToString(),
                [(kind or onnx.TypeProto()).SerializeToString() for kind in given],
            )
        elif versions := schema.function_opset_versions:
            text = schema.get_function_with_opset_version(_nearest(versions, opset))
        else:
            return None
        body = FunctionProto.FromString(text)
        defaults = (attribute.default_value for attribute in schema.attributes.values())
        body.attribute_proto.extend(default for default in defaults if default.name)
        return body if body.node else None


def with_attributes(
    body: FunctionProto, call: NodeProto, absent: Container[str]
) -> Iterator[NodeProto]:
    """The body's nodes, with the call's attributes, and without the inputs that it leaves out."""
    given = {attribute.name: attribute for attribute in (*body.attribute_proto, *call.attribute)}
    for original in body.node:
        node = NodeProto()
        node.CopyFrom(original)
        _bind(node, given, absent)
        yield node


def _bind(node: NodeProto, given: Mapping[str, AttributeProto], absent: Container[str]) -> None:
    node.input[:] = ["" if name in absent else name for name in node.input]
    for inner in (inner for graph in graphs_in(node) for inner in graph.node):
        _bind(inner, given, absent)
    for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
        name, source = attribute.name, given.get(attribute.ref_attr_name)
        if source is None:
            node.attribute.remove(attribute)
        else:
            attribute.CopyFrom(source)
            attribute.name = name


def _key(node: NodeProto) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_of(node)
    is_text = isinstance(node.op_type, str) and isinstance(domain, str)
    opset = min(opsets.get(domain, 0), 2**31 - 1)
    if is_text and opset > 0 and onnx.defs.has(node.op_type, opset, domain):
        return onnx.defs.get_schema(node.op_type, opset, domain)
    return None


def _nearest(versions: Sequence[int], opset: int) -> int:
    """A body names the opset that it is written in, so any of them would do."""
    return max((version for version in versions if version <= opset), default=min(versions))
