"""Group operators into kernels: an anchor, the views that it reads, and the epilogue after it.

Any group would compute the right values. These rules only keep it from computing any twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from relay_frontend.graph.ir import Graph, KernelCall, Node
from relay_frontend.graph.kernel_calls import kernel_call
from relay_frontend.op.kinds import Kind
from relay_frontend.op.movement import pad, permute, place, reshape
from relay_frontend.transform.chains import chained
from schedules.planning.options import BuildOptions
from schedules.planning.own_declaration import SCHEDULED
from topi_ext.language.sizes import is_one, same, volume

_MOST_OPERATORS = 48  # past this, one expression gets slow to compile
_FEW_CHANNELS = 16  # fewer rows than this can be read side by side, and stay cached
_FEWEST_SCATTERED = 1 << 18  # elements


@dataclass(eq=False)
class _Group:
    nodes: list[Node]  # last first
    # Those that read their inputs one to one with what the kernel writes.
    direct: set[Node] = field(default_factory=set)

    @property
    def anchor(self) -> Node | None:
        return next((node for node in self.nodes if node.kind is Kind.ANCHOR), None)


def fuse_main(graph: Graph, options: BuildOptions) -> Graph:
    return _calls(graph, chained(graph, _groups(graph, constants=False), options.target))


def fuse_prepare(graph: Graph, _: BuildOptions) -> Graph:
    return _calls(graph, _groups(graph, constants=True))


def _groups(graph: Graph, constants: bool) -> list[list[Node]]:
    readers = graph.readers()
    groups: dict[Node, _Group] = {}
    for node in reversed(graph.nodes):
        if isinstance(node, KernelCall) or node.outputs[0].is_constant != constants:
            continue
        if node.kind in (Kind.SIZES, Kind.OVERLAY):
            continue
        users: list[Any] = [user for value in node.outputs for user in readers.get(value, ())]
        group, *others = {groups.get(user) for user in users}
        if group is None or others or not _may_join(node, users, group):
            group = _Group([])
            users = []
        if _is_direct(node, users, group):
            group.direct.add(node)
        group.nodes.append(node)
        groups[node] = group
    return [group.nodes[::-1] for group in dict.fromkeys(reversed(groups.values()))]


def _calls(graph: Graph, groups: Sequence[Sequence[Node]]) -> Graph:
    """Each group stands where the node that made its result did."""
    by_result = {group[-1].outputs[0]: group for group in groups}
    grouped = {node for group in groups for node in group}
    nodes: list[Node | KernelCall] = []
    for node in graph.nodes:
        group = by_result.get(node.outputs[0])
        if group is None:
            nodes += [node] * (node not in grouped)
        elif all(member.operator is reshape for member in group):
            nodes += group  # views, which need no kernel
        else:
            named = next((n for n in reversed(group) if n.kind is Kind.ANCHOR), group[-1])
            nodes.append(kernel_call(group, named.layer, graph.example_sizes))
    return replace(graph, nodes=nodes)


def _may_join(node: Node, users: Sequence[Node], group: _Group) -> bool:
    kind = node.kind
    if len(group.nodes) >= _MOST_OPERATORS or len(node.outputs) > 1:
        return False
    if any(SCHEDULED in member.options for member in (node, *group.nodes)):
        return False
    if kind is Kind.VIEW:
        reads_many_times = any(u not in group.direct for u in users) and group.anchor is not None
        return not (reads_many_times and _is_transposition(node))
    if node.outputs[0].is_constant and kind is Kind.ELEMENTWISE and group.anchor is None:
        return True  # done once: fewer kernels to compile matter more
    return _flows_to_output(node, users, group) and not (kind is Kind.ANCHOR and group.anchor)


def _flows_to_output(node: Node, users: Sequence[Node], group: _Group) -> bool:
    size = volume(node.outputs[0].shape)

    def is_not_broadcast(user: Node) -> bool:
        if user.kind is not Kind.ELEMENTWISE:
            return True
        varying = [sum(not is_one(n) for n in v.outputs[0].shape) for v in (node, user)]
        return varying[0] == varying[1] or same(size, volume(user.outputs[0].shape))

    return all(user in group.direct and is_not_broadcast(user) for user in users)


def _is_direct(node: Node, users: Sequence[Node], group: _Group) -> bool:
    if not _flows_to_output(node, users, group):
        return False
    if node.operator in (pad, place):  # a kernel can write inside the border of its result
        sides = (*node.options["before"], *node.options["after"])
        return not group.nodes and all(isinstance(n, int) and n >= 0 for n in sides)
    if node.operator is reshape:  # arithmetic after a reshape cannot be an epilogue
        is_squeeze = [n for n in node.inputs[0].shape if not is_one(n)] == [
            n for n in node.outputs[0].shape if not is_one(n)
        ]
        return is_squeeze or all(n.operator in (reshape, permute) for n in group.nodes)
    if node.operator is permute:
        return not _scatters(node)
    return node.kind is Kind.ELEMENTWISE


def _scatters(node: Node) -> bool:
    """Whether a permutation's producer would write to more places at once than a cache holds."""
    (data,) = node.inputs
    is_large = data.is_static and volume(data.shape) >= _FEWEST_SCATTERED
    return is_large and data.shape[-1] >= _FEW_CHANNELS and _is_transposition(node)


def _is_transposition(node: Node) -> bool:
    """Whether a view makes a long innermost axis of elements that lie far apart."""
    if node.operator is not permute:
        return False
    axes = node.options["axes"]
    shape = node.inputs[0].shape
    varying = [axis for axis in axes if not is_one(shape[axis])]
    if not varying or varying[-1] == max(varying):
        return False
    return not isinstance(shape[varying[-1]], int) or shape[varying[-1]] >= _FEW_CHANNELS
