"""The convolutions that Winograd must not serve, for reasons that its guard cannot see.

Winograd loses the exact zeros, signs and whole numbers that the plain formula keeps.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
from tvm import te

from relay_frontend.graph.continuity import is_abrupt
from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.kinds import Kind
from schedules.patterns.product import Product
from schedules.planning.options import BuildOptions
from topi_ext.language.dtypes import arithmetic_type, is_float_type

# These jump, or are singular at zero, so that an operand's last bit can change them wholly.
_ABRUPT = {
    *("eq", "ne", "lt", "le", "gt", "ge", "sign", "signbit", "copysign"),
    *("floor", "ceil", "trunc", "round", "trunc_divide", "floor_divide", "fmod", "remainder"),
    *("reciprocal", "sqrt", "rsqrt", "pow", "log", "log2", "log10", "atan2"),
}
_POOLS = ("avg_pool", "max_pool")
# Their integer results are places, which a tie decides.
_RANKINGS = ("arg_reduce", "sort", "max_pool", "adaptive_max_pool")
# Between a layer's strongest tap and its faintest. Pretrained ResNets and VGG reach 3.
_MOST_TAP_CONTRAST = 32
_STEPS_BY_HAND = 16  # filters that people write hold whole numbers, or at the finest sixteenths


def mark_exact_weights(graph: Graph, options: BuildOptions) -> Graph:
    if not options.winograd:
        return graph
    nodes = [node for node in graph.nodes if isinstance(node, Node)]
    makers = {value: node for node in nodes for value in node.outputs}
    fragile, exact = set[Value](), set[Value]()
    used = {*graph.outputs, *(value for node in nodes for value in node.inputs)}
    for node in reversed(nodes):
        is_fragile = not fragile.isdisjoint(node.outputs)
        # A sum over channels, or another layer, needs no more than the guard gives.
        if is_fragile and not _mixes_channels(node):
            fragile.update(node.inputs)
        fragile.update(_fragile_inputs(node, used))
        for weight in filter(_may_be_filters, node.inputs if node.kind is Kind.ANCHOR else ()):
            # The weight is itself fragile where a user's operator is abrupt inside.
            if is_fragile or weight in fragile or _is_special(_sources(weight, graph, makers)):
                exact.add(weight)
    return replace(graph, exact_weights=frozenset(exact))


def _mixes_channels(node: Node) -> bool:
    if node.kind is Kind.ANCHOR and node.operator.kind is None:
        return bool(Product.all_under(_declared(node)))
    return node.kind is Kind.ANCHOR and node.operator.name not in _POOLS


def _declared(node: Node) -> list[te.Tensor]:
    types = [(value.shape, value.dtype) for value in node.inputs]
    return node.operator.declare(types, node.options)


def _may_be_filters(value: Value) -> bool:
    return value.is_constant and value.shape[2:] == [3, 3]


def _fragile_inputs(node: Node, used: Set[Value]) -> Sequence[Value]:
    if node.operator.name in _RANKINGS:
        places = [value for value in node.outputs if not is_float_type(value.dtype)]
        return () if used.isdisjoint(places) else node.inputs
    if node.operator.kind is None:  # not one of ours, so only its formulas can tell
        return node.inputs if is_abrupt(_declared(node)) else ()
    if node.operator is not elementwise:
        return ()
    function = node.options["function"]
    if function in _ABRUPT or not is_float_type(node.options["dtype"]):
        return node.inputs
    divisor = (node.options.get("operands") or [None])[-1]
    return node.inputs[-1:] if function == "div" and divisor is None else ()


def _sources(value: Value, graph: Graph, makers: Mapping[Value, Node]) -> list[np.ndarray]:
    """The stored arrays that a constant is made from."""
    seen, pending = set[Value](), [value]
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            pending += makers[value].inputs if value in makers else ()
    stored = (value for value in seen if value in graph.weights)
    return [np.asarray(graph.weights[value], arithmetic_type(value.dtype)) for value in stored]


def _is_special(sources: Sequence[np.ndarray]) -> bool:
    filters = [array for array in sources if array.ndim > 1 and array.size]
    return (
        all(map(_is_written_by_hand, filters))
        or any(map(_ignores_a_tap, filters))
        or not all(np.isfinite(array).all() for array in filters)
        or any(map(_has_a_faint_tap, filters))
    )


def _is_written_by_hand(array: np.ndarray) -> bool:
    # The first filter settles it quickly for trained weights.
    parts = (part * float(_STEPS_BY_HAND) for part in (array[0], array))
    return all((part == np.round(part)).all() for part in parts)


def _has_a_faint_tap(array: np.ndarray) -> bool:
    """As in a layer that is nearly an identity. What that tap reads would drown the others."""
    if array.shape[-2:] != (3, 3):
        return False
    taps = array.reshape(-1, 9)
    energies = np.einsum("ft,ft->t", taps, taps)
    return float(energies.max()) > float(energies.min()) * _MOST_TAP_CONTRAST**2


def _ignores_a_tap(array: np.ndarray) -> bool:
    """As in a masked convolution. The guard takes every pixel of a window to count."""
    if array.shape[-2:] != (3, 3) or (array.ndim == 4 and array[0].all()):
        return False
    is_used = np.reshape(array.any(axis=0) if array.ndim == 4 else array != 0, (-1, 9))
    return bool((is_used.any(axis=1) & ~is_used.all(axis=1)).any())
