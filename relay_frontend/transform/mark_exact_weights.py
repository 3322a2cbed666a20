"""The convolutions that Winograd must not serve, for reasons that its guard cannot see.

Winograd loses the exact zeros, signs and whole numbers that the plain formula keeps.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from relay_frontend.graph.fragile_values import fragile_values
from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.graph.trained_weights import is_written_by_hand
from relay_frontend.op.kinds import Kind
from schedules.planning.options import BuildOptions
from topi_ext.language.dtypes import arithmetic_type

# Between a layer's strongest tap and its faintest. Pretrained ResNets and VGG reach 3.
_MOST_TAP_CONTRAST = 32


def mark_exact_weights(graph: Graph, options: BuildOptions) -> Graph:
    if not options.winograd:
        return graph
    nodes = [node for node in graph.nodes if isinstance(node, Node)]
    makers = {value: node for node in nodes for value in node.outputs}
    fragile = fragile_values(graph)
    exact = set[Value]()
    for node in (node for node in nodes if node.kind is Kind.ANCHOR):
        is_fragile = not fragile.isdisjoint(node.outputs)
        for weight in filter(_may_be_filters, node.inputs):
            # The weight is itself fragile where a user's operator is abrupt inside.
            if is_fragile or weight in fragile or _is_special(weight, graph, makers):
                exact.add(weight)
    return replace(graph, exact_weights=frozenset(exact))


def _may_be_filters(value: Value) -> bool:
    return value.is_constant and value.is_static and len(value.shape) > 3 and value.shape[-1] > 1


def _sources(value: Value, graph: Graph, makers: Mapping[Value, Node]) -> list[np.ndarray]:
    """The stored arrays that a constant is made from."""
    seen, pending = set[Value](), [value]
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            pending += makers[value].inputs if value in makers else ()
    stored = (value for value in seen if value in graph.weights)
    return [np.asarray(graph.weights[value], arithmetic_type(value.dtype)) for value in stored]


def _is_special(weight: Value, graph: Graph, makers: Mapping[Value, Node]) -> bool:
    filters = [array for array in _sources(weight, graph, makers) if array.ndim > 1 and array.size]
    axes = len(weight.shape) - 2
    # A transposed layer's stored kernel is larger than its weight's.
    kernels = [array for array in filters if array.ndim >= axes and min(array.shape[-2:]) > 1]
    by_tap = [array.reshape(*array.shape[:-axes], -1) for array in kernels]
    return (
        all(map(is_written_by_hand, filters))
        or any(map(_ignores_a_tap, by_tap))
        or not all(np.isfinite(array).all() for array in filters)
        or any(map(_has_a_faint_tap, by_tap))
    )


def _has_a_faint_tap(array: np.ndarray) -> bool:
    """As in a layer that is nearly an identity. What that tap reads would drown the others."""
    taps = array.reshape(-1, array.shape[-1])
    energies = np.einsum("ft,ft->t", taps, taps)
    return float(energies.max()) > float(energies.min()) * _MOST_TAP_CONTRAST**2


def _ignores_a_tap(array: np.ndarray) -> bool:
    """As in a masked convolution. The guard takes every pixel of a window to count."""
    if array.ndim == 3 and array[0].all():
        return False
    is_used = (array.any(axis=0) if array.ndim == 3 else array != 0).reshape(-1, array.shape[-1])
    return bool((is_used.any(axis=1) & ~is_used.all(axis=1)).any())
