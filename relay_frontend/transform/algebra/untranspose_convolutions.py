"""A transposed convolution as a plain one, which can take Winograd and narrow arithmetic.

Each of a stride's phases is a convolution with a shorter kernel. They run as the channels of one
layer, whose pixels are then spread out.
"""

import functools
import itertools

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.convolution import conv2d, conv_transpose, convolution
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import permute, reshape, strided_slice
from relay_frontend.transform.algebra.pointwise import has_fixed_floats, typical_volume
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import per_axis, volume

FEWEST_CHANNELS = 16  # with fewer, Winograd's transforms cost what it saves
_MOST_GROWTH = 1.6  # in windows, since those around the border are mostly padding


def untranspose_convolutions(graph: Graph, _: BuildOptions) -> Graph:
    return graph.rewritten(_untransposed)


def _untransposed(graph: Graph, node: Node) -> list[Value] | None:
    if node.operator is not conv_transpose or node.options["layout"] != "NCHW":
        return None
    data, weight, *bias = node.inputs
    inputs, outputs, *kernel = weight.shape
    strides, paddings, extras, dilations = (
        per_axis(node.options[name], len(kernel), name, minimum=0)
        for name in ("stride", "padding", "output_padding", "dilation")
    )
    taps = [size // stride for size, stride in zip(kernel, strides)]
    # The windows whose pixels would all be cropped are left out.
    cuts = [(padding - extra) // s for padding, extra, s in zip(paddings, extras, strides)]
    is_plain = len(kernel) > 1 and max(node.options["groups"], *dilations) == 1
    has_whole_phases = not any(size % stride for size, stride in zip(kernel, strides))
    if not (is_plain and has_whole_phases and has_fixed_floats(node) and min(taps) > 1):
        return None
    if min(inputs, outputs * volume(strides)) < FEWEST_CHANNELS:
        return None
    borders = [count - 1 - cut for count, cut in zip(taps, cuts)]
    counts = [n + 2 * border - k + 1 for n, border, k in zip(data.shape[2:], borders, taps)]
    before, after = (typical_volume(graph, Value(s, "float32")) for s in (data.shape[2:], counts))
    if min(*cuts, *borders) < 0 or not (before and after) or after > _MOST_GROWTH * before:
        return None

    emit = functools.partial(graph.emit, layer=node.layer)
    operator = conv2d if len(kernel) == 2 else convolution
    phases = emit(operator, data, _by_phase(graph, node, taps, strides), padding=tuple(borders))
    rank = len(kernel)
    batch = data.shape[0]
    phases = emit(reshape, phases, [batch, *strides, outputs, *counts])
    pairs = itertools.chain(*((rank + 2 + axis, 1 + axis) for axis in range(rank)))
    spread = emit(permute, phases, [0, rank + 1, *pairs])
    result = emit(reshape, spread, [batch, outputs, *(n * s for n, s in zip(counts, strides))])
    for axis, size in enumerate(node.outputs[0].shape[2:]):
        start = paddings[axis] - cuts[axis] * strides[axis]
        result = emit(strided_slice, result, 2 + axis, start, size)
    for vector in bias:
        column = emit(reshape, vector, [outputs, *[1] * rank])
        result = emit(elementwise, result, column, function="add", dtype="float32")
    return [result]


def _by_phase(graph: Graph, node: Node, taps: list[int], strides: tuple[int, ...]) -> Value:
    """(inputs, outputs, *kernel) -> (phases * outputs, inputs, *taps), with the taps reversed."""
    emit = functools.partial(graph.emit, layer=node.layer)
    weight = node.inputs[1]
    inputs, outputs, *_ = weight.shape
    weight = emit(reshape, weight, [inputs, outputs, *itertools.chain(*zip(taps, strides))])
    tap_axes = range(2, len(weight.shape), 2)
    for axis, count in zip(tap_axes, taps):
        weight = emit(strided_slice, weight, axis, count - 1, count, -1)
    weight = emit(permute, weight, [*(axis + 1 for axis in tap_axes), 1, 0, *tap_axes])
    return emit(reshape, weight, [volume(strides) * outputs, inputs, *taps])
