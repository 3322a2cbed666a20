"""A constant factor or term for each channel goes into the weights and the bias before it."""

import numpy as np

from relay_frontend.graph.constant_values import Constants
from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.matmul import linear
from relay_frontend.op.movement import expand, reshape
from relay_frontend.transform.algebra.pointwise import channel_axis
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import is_one, volume

# Of the exponents, for folded weights: 2^32 in float32. The rest is the data's, so that no partial
# sum overflows, which would give the result that sum's sign.
_SHARE_OF_RANGE = 0.25


def fold_into_weights(graph: Graph, _: BuildOptions) -> Graph:
    readers = graph.readers()
    constants = Constants(graph.weights)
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
        producer = foldable.get(data)
        if producer is None or not _is_per_channel(operand, producer, node.outputs[0].dtype):
            return None
        if node.options["function"] == "mul":
            constants.follow(new)
            if graph.do_weights_change or not _stays_in_range(constants, producer, operand):
                return None
        results = _folded(new, producer, node.options["function"], operand)
        if is_read_once and isinstance(new.nodes[-1], Node):
            foldable[results[0]] = new.nodes[-1]
        return results

    return graph.rewritten(rewrite)


def _stays_in_range(constants: Constants, producer: Node, operand: Value) -> bool:
    """Whether the weights times this factor would neither overflow in a sum nor vanish."""
    arrays = [constants.array(value) for value in (operand, *producer.inputs[1:])]
    known = [array for array in arrays if array is not None and array.size]
    if len(known) < len(arrays):
        return False
    factor, weight, *bias = known
    axes = tuple(range(1, weight.ndim))
    limits = np.finfo(weight.dtype)
    peaks = np.maximum(weight.max(axes), -weight.min(axes))  # of each output channel
    with np.errstate(all="ignore"):
        factor = np.abs(factor).reshape(-1)
        scaled = [np.abs(values) * factor for values in (peaks, *bias)]
    vanishes = (scaled[0] < limits.smallest_normal) & (peaks >= limits.smallest_normal)
    fits = all((values <= limits.max**_SHARE_OF_RANGE).all() for values in scaled)
    return fits and not (vanishes & (factor != 0)).any()


def _is_per_channel(operand: Value, producer: Node, dtype: str) -> bool:
    result = producer.outputs[0]
    channels = channel_axis(producer)
    axes = enumerate(operand.shape, len(result.shape) - len(operand.shape))
    return (
        operand.is_constant
        and operand.dtype == result.dtype == dtype
        and len(operand.shape) <= len(result.shape)
        and all(is_one(n) or (axis == channels and n == result.shape[axis]) for axis, n in axes)
    )


def _folded(graph: Graph, producer: Node, function: str, operand: Value) -> list[Value]:
    data, weight, *bias = producer.inputs
    layer = producer.layer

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
