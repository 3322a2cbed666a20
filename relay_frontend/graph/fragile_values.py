"""The values whose last bits may decide a comparison, a rounding or a division."""

from collections.abc import Sequence, Set

from tvm import te

from relay_frontend.graph.continuity import is_abrupt
from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.kinds import Kind
from schedules.patterns.product import Product
from topi_ext.language.dtypes import is_float_type

# These jump, or are singular at zero, so that an operand's last bit can change them wholly.
_ABRUPT = {
    *("eq", "ne", "lt", "le", "gt", "ge", "sign", "signbit", "copysign"),
    *("floor", "ceil", "trunc", "round", "trunc_divide", "floor_divide", "fmod", "remainder"),
    *("reciprocal", "sqrt", "rsqrt", "pow", "log", "log2", "log10", "atan2"),
}
_POOLS = ("avg_pool", "max_pool")
# Their integer results are places, which a tie decides.
_RANKINGS = ("arg_reduce", "sort", "max_pool", "adaptive_max_pool")


def fragile_values(graph: Graph) -> set[Value]:
    nodes = [node for node in graph.nodes if isinstance(node, Node)]
    fragile = set[Value]()
    used = {*graph.outputs, *(value for node in nodes for value in node.inputs)}
    for node in reversed(nodes):
        # A sum over channels, or another layer, needs no more than its terms' usual accuracy.
        if not fragile.isdisjoint(node.outputs) and not _mixes_channels(node):
            fragile.update(node.inputs)
        fragile.update(_fragile_inputs(node, used))
    return fragile


def _mixes_channels(node: Node) -> bool:
    if node.kind is Kind.ANCHOR and node.operator.kind is None:
        return bool(Product.all_under(_declared(node)))
    return node.kind is Kind.ANCHOR and node.operator.name not in _POOLS


def _declared(node: Node) -> list[te.Tensor]:
    types = [(value.shape, value.dtype) for value in node.inputs]
    return node.operator.declare(types, node.options)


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
