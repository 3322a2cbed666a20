"""Operators of AOTAutograd's graphs, restated so that they have no state and read no strides."""

import itertools
from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
from sympy import Symbol
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from relay_frontend.pytorch.backend.layouts import Layout, Sizes, evaluate, formula, viewed_by
from relay_frontend.pytorch.internals import OpOverload, is_dense
from relay_frontend.pytorch.nodes import named_arguments
from topi_ext.tensor.movement import inverse

aten = torch.ops.aten
# Their tensor argument, if any, gives only a shape.
_DRAWS = {
    *(aten.bernoulli.p, aten.uniform.default, aten.normal_functional.default),
    aten.normal.float_float,
    *(aten.rand, aten.randn, aten.randint, aten.randperm),
    *(aten.rand_like, aten.randn_like, aten.randint_like),
}


def save_draws(joint: Graph) -> None:
    """A checkpoint would draw again in the backward graph, from the generator's saved state."""
    for node in filter(is_random, joint.nodes):
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def hoist_draws(graph: Graph, known: Set[Symbol]) -> list[Callable[[Sizes], Tensor]]:
    """Make each random tensor a further input, and return what draws those.

    The first random operator that reads values, or whose size is not `known` before the graph
    runs, stays. So do those after it, since the order of the draws decides their numbers.
    """

    def can_be_hoisted(node: Node) -> bool:
        return is_draw(node) and Layout.of(node.meta["val"]).symbols <= known

    draws = list(itertools.takewhile(can_be_hoisted, filter(is_random, graph.nodes)))
    return list(map(_hoisted, draws))


def is_draw(node: Node) -> bool:
    return not _DRAWS.isdisjoint([node.target, getattr(node.target, "overloadpacket", None)])


def is_random(node: Node) -> bool:
    """Attention and recurrent layers have the tag for their dropout, which may be off."""
    target = node.target
    if not isinstance(target, OpOverload) or torch.Tag.nondeterministic_seeded not in target.tags:
        return is_draw(node)
    options = named_arguments(node)
    return all(options.get(name, True) for name in ("dropout_p", "dropout", "train"))


def as_eager_draws(graph: Graph) -> None:
    """For a graph that PyTorch runs."""
    for node in graph.find_nodes(op="call_function", target=aten.bernoulli.p):
        node.target = _dropout_mask


def _dropout_mask(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Dropout draws in place, and so in the order of its input's memory."""
    return aten.bernoulli_.float(torch.empty_like(x), *args, **kwargs)


def _hoisted(node: Node) -> Callable[[Sizes], Tensor]:
    graph = node.graph
    arguments = node.args, node.kwargs
    target = _dropout_mask if node.target is aten.bernoulli.p else node.target
    with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
        drawn = graph.placeholder(f"drawn_{node.name}")
    drawn.meta = node.meta
    node.replace_all_uses_with(drawn)
    graph.erase_node(node)

    def draw(sizes: Sizes) -> Tensor:
        def likeness(source: Node) -> Any:
            traced = source.meta["val"]
            if not isinstance(traced, Tensor):
                return evaluate(formula(traced), sizes)
            shape, strides = Layout.of(traced).at(sizes)
            return torch.empty_strided(shape, strides, dtype=traced.dtype, device=traced.device)

        args, kwargs = torch.fx.map_arg(arguments, likeness)
        return target(*args, **kwargs)

    return draw


def forget_strides(graph: Graph) -> None:
    """Our values do not lie in memory as the traced ones did."""
    rewrites = {aten.as_strided.default: _strided, aten.as_strided_scatter.default: _with_strided}
    for node in reversed(graph.nodes):  # so that each one's source is still as it was traced
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif node.target in rewrites and _is_all_of_its_memory(source := node.args[0]):
            order = Layout.of(source.meta["val"]).order
            node.target, node.args = rewrites[node.target], (order, *node.args)


def reads_hidden_memory(node: Node) -> bool:
    """Whether its strides may reach elements that its argument does not show."""
    is_strided = node.target in (aten.as_strided.default, aten.as_strided_scatter.default)
    return is_strided and not _is_all_of_its_memory(node.args[0])


def reads_callers_memory(node: Node) -> bool:
    """TorchDynamo checks neither where an input starts in its memory, nor what lies around it."""
    is_placed = node.target is aten.as_strided.default or (
        node.target is aten.as_strided_scatter.default
        and named_arguments(node)["storage_offset"] is not None
    )
    return is_placed and viewed_by(node.args[0]).op == "placeholder"


def _is_all_of_its_memory(node: Node) -> bool:
    traced = node.meta["val"]
    whole = viewed_by(node).meta["val"]
    are_dense = is_dense(traced) and is_dense(whole)
    sizes = formula(traced.numel()), formula(traced.storage_offset())
    return are_dense and sizes == (formula(whole.numel()), 0)


def _strided(order: Sequence[int], x: Tensor, *where: Any) -> Tensor:
    return x.permute(order).reshape(-1)[_positions(x, *where)]


def _with_strided(order: Sequence[int], x: Tensor, values: Tensor, *where: Any) -> Tensor:
    in_memory = x.permute(order)
    flat = in_memory.reshape(-1).index_put((_positions(x, *where),), values)
    return flat.reshape(in_memory.shape).permute(inverse(order))


def _positions(
    x: Tensor, shape: Sequence[int], strides: Sequence[int], start: Any = None
) -> Tensor:
    positions = torch.full((), start or 0, device=x.device)
    for size, stride in zip(shape, strides, strict=True):
        positions = positions[..., None] + torch.arange(size, device=x.device) * stride
    return positions
