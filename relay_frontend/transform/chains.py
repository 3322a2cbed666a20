"""A pointwise layer takes in the kernel before it, and both run a cache-sized strip at a time.

That kernel is a depthwise convolution, a norm or a scaling, whose result then stays cached.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tvm.target import Target

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.kinds import Kind
from relay_frontend.op.movement import in_strips
from relay_frontend.op.narrow import narrow_product, widen
from relay_frontend.op.normalization import layer_norm
from relay_frontend.transform.algebra.pointwise import is_pointwise
from schedules.backends import backend_of
from schedules.planning.own_declaration import SCHEDULED
from topi_ext.language.sizes import volume

Group = Sequence[Node]  # first to last

_CONVOLUTIONS = (conv2d, convolution)


def chained(graph: Graph, groups: Sequence[Group], target: Target) -> list[Group]:
    caches = backend_of(target).cache_bytes(target)
    readers = graph.readers()
    if caches is None:
        return list(groups)
    own_cache, all_caches = caches
    by_result = {group[-1].outputs[0]: group for group in groups}
    for result, group in list(by_result.items()):
        layer = next((node for node in group if node.kind is Kind.ANCHOR), None)
        if layer is None or not _is_pointwise(layer) or not _is_plain(group, layer):
            continue
        between, weight, *_ = layer.inputs
        first = by_result.get(between)
        if (
            first is None
            or result not in by_result
            or len(readers[between]) > 1
            or not _is_cheap(first)
        ):
            continue
        spills = between.is_static and _bytes(between) > all_caches
        # Each strip reads all the weights again, and needs half of the cache for itself.
        if spills and weight.is_static and _bytes(weight) <= own_cache // 2:
            del by_result[between]
            by_result[result] = [*first, *_in_strips(group)]
    return list(by_result.values())


def _in_strips(group: Group) -> Group:
    (result,) = (last := group[-1]).outputs
    inner = Value(result.shape, result.dtype)
    options = {"axes": len(result.shape) - 1}
    strips = Node(in_strips, [inner], options, [result], last.layer, Kind.GATHER)
    return [*group[:-1], replace(last, outputs=[inner]), strips]


def _is_pointwise(node: Node) -> bool:
    if node.operator is narrow_product:
        has_no_window = len(node.inputs[1].shape) == 2 and node.options["groups"] == 1
        return has_no_window and len(node.inputs[0].shape) > 1
    return is_pointwise(node)


def _is_plain(group: Group, anchor: Node | None) -> bool:
    return all(
        node is anchor or node.kind is Kind.ELEMENTWISE or node.operator is widen for node in group
    )


def _is_cheap(group: Group) -> bool:
    """Whether memory, and not arithmetic, is what it waits for."""
    anchor = next((node for node in group if node.kind is Kind.ANCHOR), None)
    if anchor is not None and anchor.operator in _CONVOLUTIONS:
        outputs, inputs, *_ = anchor.inputs[1].shape
        if inputs > 1 or outputs != anchor.options["groups"] or anchor.options["layout"] != "NHWC":
            return False
    elif anchor is not None and (anchor.operator is not layer_norm or anchor.options["axes"] > 1):
        return False
    if SCHEDULED in group[0].options:
        return False
    arithmetic = [node for node in group if node.kind is not Kind.VIEW]
    return bool(arithmetic) and _is_plain(arithmetic, anchor)


def _bytes(value: Value) -> int:
    return int(volume(value.shape) * np.dtype(value.dtype).itemsize)
