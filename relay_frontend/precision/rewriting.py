"""One layer as the nodes of its narrow arithmetic."""

import numpy as np

from relay_frontend.graph.ir import Graph, Value
from relay_frontend.op import narrow
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import pad
from relay_frontend.precision.int16_weights import int16_weights
from relay_frontend.precision.layers import Layer
from relay_frontend.precision.quantiser import int8_weights
from relay_frontend.precision.storage import Storage, constant
from schedules.patterns.arithmetic import Arithmetic


def on_stored_data(
    graph: Graph, layer: Layer, arithmetic: Arithmetic, data: Value, storage: Storage
) -> Value:
    """In the arithmetic's kind, which `data` already is."""
    matrix, scale, bias = layer.matrix, None, layer.bias
    if storage.quantisation:
        weights = int8_weights(layer, storage.quantisation, arithmetic.needs_small_pairs)
        matrix, scale, bias = weights.matrix, weights.scale, weights.bias
    elif arithmetic.kind == "float16":  # so that no weight overflows, and few underflow
        _, exponents = np.frexp(np.abs(matrix).max(tuple(range(matrix.ndim - 1))))
        matrix, scale = np.ldexp(matrix, 1 - exponents), np.ldexp(np.float32(1), exponents - 1)
    totals = multiplied(graph, layer, arithmetic, data, matrix, storage.zero_point)
    return with_scale_and_bias(graph, layer, totals, scale, bias)


def multiplied(
    graph: Graph, layer: Layer, arithmetic: Arithmetic, data: Value, matrix: np.ndarray, fill: int
) -> Value:
    """The totals of data that has the arithmetic's type, and is padded with `fill`."""
    if extra := -matrix.shape[-2] % arithmetic.terms:
        zeros = [0] * (len(data.shape) - 1)
        data = graph.emit(pad, data, [*zeros, 0], [*zeros, extra], layer=layer.name)
        matrix = np.pad(matrix, [*[(0, 0)] * (matrix.ndim - 2), (0, extra), (0, 0)])
    return graph.emit(
        narrow.narrow_product,
        data,
        constant(graph, _as_kind(matrix, arithmetic.kind)),
        **layer.window,
        groups=layer.groups,
        fill=fill,
        has_small_pairs=arithmetic.needs_small_pairs,
        is_tf32=arithmetic.kind == "tf32",
        layer=layer.name,
    )


def _as_kind(matrix: np.ndarray, kind: str) -> np.ndarray:
    if kind != "tf32":
        return matrix.astype(kind)
    words = np.ascontiguousarray(matrix, "float32").view("uint32")
    return ((words + 2**12) >> 13 << 13).view("float32")


def depthwise_on_stored_data(graph: Graph, layer: Layer, data: Value, storage: Storage) -> Value:
    """It multiplies in float32, with each channel's step in that channel's weights."""
    node = layer.node
    image = graph.emit(narrow.widen, data, None, storage.zero_point, layer=layer.name)
    weight = node.inputs[1]
    if storage.quantisation:
        scaled = np.moveaxis(layer.matrix * storage.quantisation.steps, -1, 0)
        weight = constant(graph, scaled.reshape(weight.shape))
    return graph.add(node.operator, [image, weight, *node.inputs[2:]], node.options, layer.name)[0]


def in_int16(
    graph: Graph, layer: Layer, arithmetic: Arithmetic, data: Value, cache_bytes: int
) -> Value:
    """From float32 data, which the kernel rounds itself."""
    weights = int16_weights(layer, arithmetic.winograd_tile)
    operands = data, constant(graph, weights.matrix), constant(graph, weights.balance)
    if arithmetic.winograd_tile:
        steps = constant(graph, weights.steps)
        padding = layer.window["padding"]
        result = graph.emit(narrow.integer_winograd, *operands, steps, padding, layer=layer.name)
        return with_scale_and_bias(graph, layer, result, None, layer.bias)
    # Each strip reads all the weights again, and needs half of the cache for itself.
    in_strips = weights.matrix.nbytes <= cache_bytes // 2
    result = graph.emit(
        narrow.int16_product, *operands, **layer.window, in_strips=in_strips, layer=layer.name
    )
    return with_scale_and_bias(graph, layer, result, weights.steps, layer.bias)


def with_scale_and_bias(
    graph: Graph,
    layer: Layer,
    totals: Value,
    scale: np.ndarray | None,
    bias: np.ndarray,
    offset: np.ndarray | None = None,
) -> Value:
    for function, operand in (("sub", offset), ("mul", scale), ("add", bias)):
        if operand is not None:
            operands = totals, constant(graph, operand)
            options = dict(function=function, dtype=operand.dtype.name)
            totals = graph.emit(elementwise, *operands, **options, layer=layer.name)
    return totals
