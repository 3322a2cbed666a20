"""Two pointwise layers with nothing between them are one, where that takes less arithmetic."""

import functools

import numpy as np

from relay_frontend.graph.constant_values import Constants
from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.graph.trained_weights import looks_trained
from relay_frontend.op.matmul import linear, matmul
from relay_frontend.op.movement import reshape
from relay_frontend.transform.algebra.pointwise import (
    has_fixed_floats,
    is_pointwise,
    typical_volume,
)
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import same

_MOST_SHARE = 0.8  # of the two layers' arithmetic that the one may take
_FEWEST_SAVED_TERMS = 1 << 24  # fewer are not worth a layer's lost line in the profile
_RANGE = 2.0**16  # weights and biases within this, either way, have products that are in range


def compose_layers(graph: Graph, options: BuildOptions) -> Graph:
    # A narrow build measures, names and widens each of the model's own layers.
    if graph.do_weights_change or options.narrowing is not None:
        return graph
    readers = graph.readers()
    constants = Constants(graph.weights)
    layers: dict[Value, Node] = {}  # by their results or reshapes of them, which have one reader

    def may_compose(first: Node, second: Node) -> bool:
        (outputs, middle), inputs = second.inputs[1].shape[:2], first.inputs[1].shape[1]
        apart, together = middle * (inputs + outputs), inputs * outputs
        rows = (typical_volume(graph, second.inputs[0]) or 0) / max(middle, 1)
        if together >= _MOST_SHARE * apart or rows * (apart - together) < _FEWEST_SAVED_TERMS:
            return False
        return all(_is_ordinary(constants, node) for node in (first, second))

    def rewrite(new: Graph, node: Node) -> list[Value] | None:
        result = node.outputs[0]
        is_read_once = len(readers.get(result, ())) == 1
        first = layers.get(node.inputs[0]) if node.inputs else None
        if node.operator is reshape and first and is_read_once and result.shape:
            if same(result.shape[-1], node.inputs[0].shape[-1]):
                layers[result] = first
            return None
        if not (is_pointwise(node) and has_fixed_floats(node)):
            return None
        constants.follow(new)
        if first and may_compose(first, node):
            return [_composed(new, first, node)]
        if is_read_once:
            layers[result] = node
        return None

    return graph.rewritten(rewrite)


def _is_ordinary(constants: Constants, layer: Node) -> bool:
    """One that is written by hand may subtract large numbers exactly, as a product would not."""
    weight, *bias = map(constants.array, layer.inputs[1:])
    if weight is None or not weight.size or not looks_trained(weight):
        return False
    peaks = np.abs(weight).reshape(len(weight), -1).max(1)
    is_bias_small = all(array is not None and (np.abs(array) < _RANGE).all() for array in bias)
    return is_bias_small and bool(((peaks > 1 / _RANGE) & (peaks < _RANGE)).all())


def _composed(graph: Graph, first: Node, second: Node) -> Value:
    emit = functools.partial(graph.emit, layer=second.layer)
    data, inner, *inner_bias = first.inputs
    _, outer, *bias = second.inputs
    inner, outer = (emit(reshape, weight, weight.shape[:2]) for weight in (inner, outer))
    if inner_bias:
        bias = [emit(linear, inner_bias[0], outer, *bias)]
    rows = emit(reshape, data, [*second.inputs[0].shape[:-1], data.shape[-1]])
    return emit(linear, rows, emit(matmul, outer, inner), *bias)
