"""A layer runs on a small map before that is enlarged, and not after.

A pointwise layer's result is resized instead. A wider window over pixels that were only doubled is
a transposed convolution, whose taps are sums of the layer's. Where the layer reads a join of maps,
as in a feature pyramid, each enlarged one gets its own share of the weights, and the results are
added.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.convolution import conv2d, conv_transpose
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import concat, permute, reshape, strided_slice
from relay_frontend.op.sampling import resize
from relay_frontend.transform.algebra.pointwise import (
    channel_axis,
    has_fixed_floats,
    is_pointwise,
    typical_volume,
)
from relay_frontend.transform.algebra.untranspose_convolutions import FEWEST_CHANNELS
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import per_axis, same, simplified

_TERMS_A_RESIZED_ELEMENT = 12  # of a product, which take as long as resizing one element
_FEWEST_DOUBLED_PIXELS = 900  # to pay for reading up to four times the weights


def multiply_before_enlarging(graph: Graph, _: BuildOptions) -> Graph:
    readers = graph.readers()
    makers: dict[Value, Node] = {}  # of the values that have one reader

    def rewrite(new: Graph, node: Node) -> list[Value] | None:
        if node.operator is resize and _keeps_its_size(node):
            return node.inputs
        if len(readers.get(node.outputs[0], ())) == 1:
            makers[node.outputs[0]] = node
        is_layer = is_pointwise(node) or _is_plain_3x3(node)
        if not (is_layer and has_fixed_floats(node)) or node.outputs[0].is_constant:
            return None
        parts = _parts_of(node.inputs[0], channel_axis(node), makers)
        enlargers = [_enlarger(graph, makers.get(part), node) for part in parts]
        return [_split(new, node, parts, enlargers)] if any(enlargers) else None

    return graph.rewritten(rewrite)


def _keeps_its_size(node: Node) -> bool:
    is_interpolated = node.options["mode"] == "linear"  # the others would heed a given scale
    return is_interpolated and all(map(same, node.inputs[0].shape, node.outputs[0].shape))


def _is_plain_3x3(node: Node) -> bool:
    options = node.options
    if node.operator is not conv2d or node.inputs[1].shape[2:] != [3, 3]:
        return False
    steps = (per_axis(options[name], 2, name, 1) for name in ("stride", "dilation"))
    is_dense = max(options["groups"], *itertools.chain(*steps)) == 1
    return is_dense and options["layout"] == "NCHW" and options["padding"] in (1, (1, 1), "same")


def _parts_of(data: Value, axis: int, makers: Mapping[Value, Node]) -> list[Value]:
    join = makers.get(data)
    if join is None or join.operator is not concat or join.options["axis"] != axis:
        return [data]
    is_plain = all(isinstance(part.shape[axis], int) and part.shape[axis] for part in join.inputs)
    return join.inputs if is_plain else [data]


def _enlarger(graph: Graph, maker: Node | None, layer: Node) -> Node | None:
    """`maker`, if it is a resizing that is better done after the layer."""
    if maker is None or maker.operator is not resize:
        return None
    (small,), (large,) = maker.inputs, maker.outputs
    before, after = (typical_volume(graph, value) for value in (small, large))
    axis = channel_axis(layer)
    if axis in maker.options["axes"] or not (before and after):
        return None
    inputs, outputs = small.shape[axis], layer.outputs[0].shape[axis]
    if not is_pointwise(layer):
        is_wide = min(inputs, 4 * outputs) >= FEWEST_CHANNELS
        is_large = before / inputs >= _FEWEST_DOUBLED_PIXELS
        return maker if is_wide and is_large and _doubles_pixels(maker) else None
    saved_terms = inputs * (1 - before / after)
    added_elements = 1 - min(inputs / max(outputs, 1), 1)
    return maker if saved_terms > added_elements * _TERMS_A_RESIZED_ELEMENT else None


def _doubles_pixels(node: Node) -> bool:
    (small,), (large,) = node.inputs, node.outputs
    batch, channels, *sides = small.shape
    is_twice = all(map(same, [batch, channels, *(simplified(2 * n) for n in sides)], large.shape))
    has_even_steps = all(scale in (None, 2) for scale in node.options["scales"] or ())
    return is_twice and has_even_steps and node.options["mode"].startswith("nearest")


def _split(
    graph: Graph, node: Node, parts: Sequence[Value], enlargers: Sequence[Node | None]
) -> Value:
    _, weight, *bias = node.inputs
    emit = functools.partial(graph.emit, layer=node.layer)
    axis = channel_axis(node)
    widths = [part.shape[axis] for part in parts]
    starts = itertools.accumulate(widths, initial=0)
    shares = [emit(strided_slice, weight, 1, start, width) for start, width in zip(starts, widths)]

    def multiplied(data: Value, share: Value, bias: Sequence[Value]) -> Value:
        options = {name: value for name, value in node.options.items() if name != "bias"}
        options |= {} if bias else {"bias": None}
        return graph.add(node.operator, [data, share, *bias], options, node.layer)[0]

    def joined(values: Sequence[Value], axis: int) -> Value:
        return emit(concat, *values, axis=axis) if len(values) > 1 else values[0]

    terms = []
    for enlarger, share in zip(enlargers, shares):
        if enlarger and is_pointwise(node):
            small = multiplied(enlarger.inputs[0], share, ())
            terms += graph.add(resize, [small], enlarger.options, enlarger.layer)
        elif enlarger:
            taps = _for_doubled_pixels(graph, share, node.layer)
            terms.append(emit(conv_transpose, enlarger.inputs[0], taps, stride=2, padding=1))
    if rest := [i for i, enlarger in enumerate(enlargers) if not enlarger]:
        data = joined([parts[i] for i in rest], axis)
        terms.append(multiplied(data, joined([shares[i] for i in rest], 1), bias))
    else:
        ones = [1] * len(parts[0].shape[axis + 1 :])
        terms += [emit(reshape, vector, [*vector.shape, *ones]) for vector in bias]
    return functools.reduce(
        functools.partial(emit, elementwise, function="add", dtype="float32"), terms
    )


def _for_doubled_pixels(graph: Graph, weight: Value, layer: str) -> Value:
    """Along each axis, the taps (a, b, c) reach four results as (c, b + c, a + b, a)."""
    emit = functools.partial(graph.emit, layer=layer)
    for axis in (2, 3):
        a, c = (emit(strided_slice, weight, axis, tap, 1) for tap in (0, 2))
        pairs = (emit(strided_slice, weight, axis, last, 2, -1) for last in (2, 1))
        sums = emit(elementwise, *pairs, function="add", dtype="float32")
        weight = emit(concat, c, sums, a, axis=axis)
    return emit(permute, weight, (1, 0, 2, 3))
