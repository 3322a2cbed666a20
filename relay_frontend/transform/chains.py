"""Neighbouring kernels become one, which runs a cache-sized strip of rows at a time.

A pointwise layer takes in a depthwise convolution, a norm or a scaling before it. And a layer that
widens a large map joins the one that reads it, as in an inverted residual or an MLP.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tvm.target import Target

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.kinds import Kind
from relay_frontend.op.movement import in_strips, table
from relay_frontend.op.narrow import narrow_product, widen
from relay_frontend.op.normalization import layer_norm
from relay_frontend.op.registry import Operator
from relay_frontend.transform.algebra.pointwise import is_pointwise
from schedules.backends import backend_of
from schedules.planning.own_declaration import SCHEDULED
from topi_ext.language.sizes import volume

Group = Sequence[Node]  # first to last

_CONVOLUTIONS = (conv2d, convolution)


def chained(graph: Graph, groups: Sequence[Group], target: Target) -> list[Group]:
    caches = backend_of(target).cache_bytes(target)
    if caches is None:
        return list(groups)
    own_cache, all_caches = caches
    readers = graph.readers()
    by_result = {group[-1].outputs[0]: group for group in groups}

    def spills(value: Value, caches: int) -> bool:
        is_private = value in by_result and len(readers[value]) == 1
        return is_private and value.is_static and _bytes(value) > caches * all_caches

    def stay_cached(*groups: Group) -> bool:
        """Each strip reads all the weights again, and needs half of the cache for itself."""
        weights = [n.inputs[1] for group in groups for n in group if _is_pointwise(n)]
        return all(w.is_static for w in weights) and sum(map(_bytes, weights)) <= own_cache // 2

    for result, group in list(by_result.items()):
        layer = _first_anchor(group)
        if layer is None or not _is_pointwise(layer) or not _is_plain(group, layer):
            continue
        between = layer.inputs[0]
        if spills(between, 1) and _is_cheap(by_result[between]) and stay_cached(group):
            by_result[result] = _in_strips([*by_result.pop(between), *group], -1)
    for result, group in list(by_result.items()):
        layer = _first_anchor(group)
        if layer is None or not (_is_pointwise(layer) or _is_depthwise(layer)):
            continue
        wide = _before_widening(layer.inputs[0], group)
        is_fit = spills(wide, 2) and _is_row_by_row(group) and _widens(by_result[wide])
        if is_fit and stay_cached(by_result[wide], group):
            axes = -1 if _is_pointwise(layer) else 2
            by_result[result] = _in_strips([*_stored(by_result.pop(wide)), *group], axes)
    return list(by_result.values())


def _in_strips(group: Group, axes: int) -> Group:
    """Strips cut only the first `axes` axes. If negative, that counts from the last."""
    return _ending_in(group, in_strips, axes=axes % len(group[-1].outputs[0].shape))


def _stored(group: Group) -> Group:
    """Or else a window would work out its epilogue again for each tap."""
    return _ending_in(group, table)


def _ending_in(group: Group, operator: Operator, **options: int) -> Group:
    (result,) = (last := group[-1]).outputs
    inner = Value(result.shape, result.dtype)
    added = Node(operator, [inner], options, [result], last.layer, Kind.GATHER)
    return [*group[:-1], replace(last, outputs=[inner]), added]


def _first_anchor(group: Group) -> Node | None:
    return next((node for node in group if node.kind is Kind.ANCHOR), None)


def _before_widening(value: Value, group: Group) -> Value:
    """A depthwise layer reads narrow data through a conversion."""
    makers = (node for node in group if node.operator is widen and value in node.outputs)
    return next((node.inputs[0] for node in makers), value)


def _widens(group: Group) -> bool:
    """Whether it is a pointwise layer that at least doubles the channels, after any norm."""
    anchors = [node for node in group if node.kind is Kind.ANCHOR]
    if not anchors or not _is_pointwise(layer := anchors[-1]) or any(map(_is_depthwise, anchors)):
        return False
    (inputs, outputs) = (value.shape[-1] for value in (layer.inputs[0], layer.outputs[0]))
    return _is_row_by_row(group) and isinstance(inputs, int) and outputs >= 2 * inputs


def _is_depthwise(node: Node) -> bool:
    if node.operator not in _CONVOLUTIONS or node.options["layout"] != "NHWC":
        return False
    outputs, inputs, *_ = node.inputs[1].shape
    return bool(inputs == 1 and outputs == node.options["groups"])


def _is_pointwise(node: Node) -> bool:
    if node.operator is narrow_product:
        has_no_window = len(node.inputs[1].shape) == 2 and node.options["groups"] == 1
        return has_no_window and len(node.inputs[0].shape) > 1
    return is_pointwise(node)


def _is_plain(group: Group, anchor: Node | None) -> bool:
    return all(
        node is anchor or node.kind is Kind.ELEMENTWISE or node.operator is widen for node in group
    )


def _is_row_by_row(group: Group) -> bool:
    """Whether it is plain, or a chain of plain groups."""
    rest = [n for n in group if n.kind is not Kind.ANCHOR and n.operator is not in_strips]
    return _is_plain(rest, None)


def _is_cheap(group: Group) -> bool:
    """Whether memory, and not arithmetic, is what it waits for."""
    anchor = _first_anchor(group)
    is_norm = anchor and anchor.operator is layer_norm and anchor.options["axes"] == 1
    if (anchor and not (is_norm or _is_depthwise(anchor))) or SCHEDULED in group[0].options:
        return False
    arithmetic = [node for node in group if node.kind is not Kind.VIEW]
    return bool(arithmetic) and _is_plain(arithmetic, anchor)


def _bytes(value: Value) -> int:
    return int(volume(value.shape) * np.dtype(value.dtype).itemsize)
