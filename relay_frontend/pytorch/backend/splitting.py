"""A graph cut into pieces that we compile, around the nodes that are left to PyTorch."""

import itertools
import operator
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support
from torch.fx.passes.utils.fuser_utils import fuse_by_partitions

from relay_frontend.pytorch.backend.layouts import Layout, is_view
from relay_frontend.pytorch.backend.refusals import (
    Left,
    computes,
    described,
    touching,
    why_not_passed,
)
from relay_frontend.pytorch.backend.restating import as_eager_draws
from relay_frontend.pytorch.internals import is_dense
from topi_ext.tensor.movement import inverse

aten = torch.ops.aten
_AFTER = "topi_ext_after"  # a keyword that shows the partitioner an order, and is then removed

# From a piece and the names of its results that are only saved, what runs it on a list.
Compiler = Callable[[GraphModule, set[str]], Callable[[list[Any]], Sequence[Any]]]


def settle(graph: Graph, left: Left, saved: Container[str]) -> None:
    """Adds to `left` what must go with it. Views are copied, so that pieces keep their own."""
    copies: dict[Node, Node] = {}
    pending = [graph.output_node(), *left]

    def leave(node: Node, description: str | None) -> None:
        if node not in left:
            left[node] = description
            pending.append(node)

    def as_read_by(reader: Node, source: Node) -> None:
        if source in left or source.op != "call_function":
            return
        if is_view(source):
            reader.replace_input_with(source, own_view(source))
        elif reader.op != "output" and not _fills_its_memory(source):
            leave(source, described(source, "whose result has gaps"))

    def own_view(view: Node) -> Node:
        if view not in copies:
            with graph.inserting_after(view):
                copies[view] = graph.node_copy(view)
            leave(copies[view], None)
        return copies[view]

    _save_without_aliases(graph, saved)
    while pending:
        node = pending.pop()
        for source in node.all_input_nodes:
            as_read_by(node, source)
        for value in (node, *node.all_input_nodes) if node.op != "output" else ():
            if (reason := why_not_passed(value)) is not None:
                for other in touching(value):
                    leave(other, described(other, reason))
        for user in node.users:  # a check has no result, so a piece would drop it
            if user.op == "call_function" and user.meta.get("val") is None:
                leave(user, None)
    for node in reversed(graph.nodes):
        if node in copies and not node.users:
            left.pop(node, None)
            graph.erase_node(node)


def split(module: GraphModule, left: Left, saved: Container[str], compiler: Compiler) -> None:
    """Makes `module` call a compiled piece for each partition of the nodes that are not `left`."""
    _copy_constants(module.graph)
    in_turn = [node for node in module.graph.nodes if node in left and computes(node)]
    for earlier, later in itertools.pairwise(in_turn):  # random numbers are drawn in this order
        later.update_kwarg(_AFTER, earlier)
    fuse_by_partitions(module, _partitions(module, left), always_return_tuple=True)
    graph = module.graph
    for node in list(graph.nodes):
        node.kwargs = {key: value for key, value in node.kwargs.items() if key != _AFTER}
    _lay_out_as_traced(graph)
    as_eager_draws(graph)
    for call in graph.find_nodes(op="call_module"):
        piece = module.get_submodule(call.target)
        results = piece.graph.output_node().args[0]
        returned = (x for x in call.users if all(user.op == "output" for user in x.users))
        names = {results[x.args[1]].name for x in returned}
        with graph.inserting_before(call):
            run = _as_function(compiler(piece, {name for name in names if name in saved}))
            call.replace_all_uses_with(graph.call_function(run, (list(call.args),)))
        graph.erase_node(call)
    module.recompile()


def _partitions(module: GraphModule, left: Left) -> list[dict[Node, int | None]]:
    """Each with the constants that it reads. PyTorch runs one that would have no kernel."""
    support = create_op_support(lambda _, node: node.op == "call_function" and node not in left)
    partitioner = CapabilityBasedPartitioner(module, support, allows_single_node_partition=True)
    found = []
    for partition in partitioner.propose_partitions():
        nodes = partition.nodes
        if any(map(computes, nodes)) and any(x not in nodes for n in nodes for x in n.users):
            constants = [x for n in nodes for x in n.all_input_nodes if x.op == "get_attr"]
            found.append(dict.fromkeys([*constants, *nodes]))
    return found


def _save_without_aliases(graph: Graph, saved: Container[str]) -> None:
    """Autograd saves a result by way of an alias, which would hold it to its traced strides."""
    for node in reversed(graph.nodes):
        is_alias = node.target in (aten.alias.default, aten.detach.default)
        if is_alias and node.name in saved and all(x.op == "output" for x in node.users):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _copy_constants(graph: Graph) -> None:
    """One for each reader, since a branch of `cond` cannot be passed to a piece."""
    for constant in graph.find_nodes(op="get_attr"):
        for user in list(constant.users)[1:]:
            with graph.inserting_before(user):
                user.replace_input_with(constant, graph.node_copy(constant))


def _lay_out_as_traced(graph: Graph) -> None:
    """A view or a custom operator may count on strides, which a saved image does not keep."""
    for node in list(graph.nodes):
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        readers = [user for user in node.users if user.op == "call_function"]
        traced = node.meta.get("val")
        is_strided = isinstance(traced, Tensor) and traced.layout == torch.strided
        if readers and is_strided and not _is_of_a_piece(node) and is_dense(traced):
            with graph.inserting_before(min(readers)):
                ordered = graph.call_function(_in_order, (node, Layout.of(traced).order))
            for reader in readers:
                reader.replace_input_with(node, ordered)


def _is_of_a_piece(node: Node) -> bool:
    return node.target is operator.getitem and node.args[0].op == "call_module"


def _in_order(x: Tensor | None, order: Sequence[int]) -> Tensor | None:
    """An operator may give None for a result that its fake kernel has."""
    if x is None or (as_it_should_lie := x.permute(order)).is_contiguous():
        return x
    return as_it_should_lie.contiguous().permute(inverse(order))


def _fills_its_memory(node: Node) -> bool:
    traced = node.meta.get("val")
    if not isinstance(traced, Tensor) or traced.layout != torch.strided:
        return True
    return is_dense(traced) and Layout.of(traced).offset == 0


def _as_function(run: Callable[[list[Any]], Sequence[Any]]) -> Callable[..., Any]:
    """A graph's code calls what has a name."""

    def compiled_piece(args: list[Any]) -> Sequence[Any]:
        return run(list(args))

    return compiled_piece
