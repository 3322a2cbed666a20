"""A constant factor or term for each channel goes into the weights and the bias before it."""

import math

import numpy as np

from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import expand, reshape
from relay_frontend.op.product import linear
from relay_frontend.transform.graph import Graph, Node, Value
from relay_frontend.transform.settings import Settings
from topi_ext.sizes import is_one, volume


def fold_into_weights(graph: Graph, _: Settings) -> Graph:
    readers, non_finite = graph.readers(), _from_non_finite_numbers(graph)
    sources = {node.outputs[0]: node.inputs for node in graph.nodes}
    # The results of layers with constant weights, which have one reader.
    foldable: dict[Value, Node] = {}

    def rewrite(new: Graph, node: Node) -> list[Value] | None:
        is_read_once = len(readers.get(node.outputs[0], ())) == 1
        if node.operator in (conv2d, convolution, linear):
            if is_read_once and all(value.is_constant for value in node.inputs[1:]):
                foldable[node.outputs[0]] = node
            return None
        if node.operator is not elementwise or node.options["function"] not in ("add", "mul"):
            return None
        if len(node.inputs) != 2 or not node.outputs[0].dtype.startswith("float"):
            return None
        data, operand = sorted(node.inputs, key=lambda value: value.is_constant)
        producer = None if non_finite.intersection(sources[node.outputs[0]]) else foldable.get(data)
        if producer is None or not _is_per_channel(operand, producer, node.outputs[0].dtype):
            return None
        results = _folded(new, producer, node.options["function"], operand)
        if is_read_once and isinstance(new.nodes[-1], Node):
            foldable[results[0]] = new.nodes[-1]
        return results

    return graph.rewritten(rewrite)


def _from_non_finite_numbers(graph: Graph) -> set[Value]:
    """Constants that may hold an infinity, which times mixed weights would sum to NaN."""
    found = {value for value, array in graph.weights.items() if not np.isfinite(array).all()}
    for node in graph.nodes:
        if isinstance(node, Node) and node.outputs[0].is_constant:
            numbers = [node.options.get("value"), *(node.options.get("operands") or ())]
            is_written = any(isinstance(n, float) and not math.isfinite(n) for n in numbers)
            if is_written or found.intersection(node.inputs):
                found.update(node.outputs)
    return found


def _is_per_channel(operand: Value, producer: Node, dtype: str) -> bool:
    result = producer.outputs[0]
    channel_axis = 1 if producer.options.get("layout") == "NCHW" else len(result.shape) - 1
    axes = enumerate(operand.shape, len(result.shape) - len(operand.shape))
    return (
        operand.is_constant
        and operand.dtype == result.dtype == dtype
        and len(operand.shape) <= len(result.shape)
        and all(is_one(n) or (axis == channel_axis and n == result.shape[axis]) for axis, n in axes)
    )


def _folded(graph: Graph, producer: Node, function: str, operand: Value) -> list[Value]:
    (data, weight, *bias), layer = producer.inputs, producer.layer

    def apply(a: Value, b: Value) -> Value:
        return graph.emit(elementwise, a, b, function=function, dtype=a.dtype, layer=layer)

    vector = graph.emit(reshape, operand, [volume(operand.shape)], layer=layer)
    if vector.shape != weight.shape[:1]:
        vector = graph.emit(expand, vector, weight.shape[:1], layer=layer)
    if function == "mul":
        column = [*vector.shape, *[1] * len(weight.shape[1:])]
        weight = apply(weight, graph.emit(reshape, vector, column, layer=layer))
    bias = [apply(bias[0], vector)] if bias else [vector] * (function == "add")
    options = {
        name: value for name, value in producer.options.items() if name != "bias" or not bias
    }
    return graph.add(producer.operator, [data, weight, *bias], options, layer)
