"""One operator that has no converter, as a graph of simpler ones.

Decomposing node by node, not the whole program, costs nothing where it is not needed, and an
operator that still cannot be compiled is reported by the name that the user wrote.
"""

import functools
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from relay_frontend.pytorch.capture.size_guards import recording_guards
from relay_frontend.pytorch.internals import (
    OpOverload,
    core_aten_decompositions_post_autograd,
    detect_fake_mode,
    enable_python_dispatcher,
    get_decompositions,
    is_composite,
    make_fx,
    schema_of,
)
from relay_frontend.pytorch.nodes import operator_name

# PyTorch has formulas for these too, but leaves them out of its core set.
_ALSO_DECOMPOSED = (
    *("narrow_copy", "permute_copy", "unbind_copy", "view_copy"),
    *("dist", "ldexp", "tril_indices", "triu_indices"),
    # Only its earlier releases leave out these.
    *("_fused_rms_norm", "hann_window", "linalg_vector_norm", "mish_backward", "silu_backward"),
)
# Its formulas for these keep a NaN that its kernels drop.
_INEXACT = ("aten.multi_margin_loss", "aten.multilabel_margin_loss")


def decompose(node: Node, kept: Container[str]) -> GraphModule | None:
    """A graph from `node.all_input_nodes` to its result, or None if it is no simpler."""
    target = node.target
    sources = node.all_input_nodes
    values = [source.meta["val"] for source in sources]
    mode = detect_fake_mode([*values, node.meta.get("val")])
    if not isinstance(target, OpOverload) or mode is None or mode.shape_env is None:
        return None
    table = {op: rule for op, rule in _decompositions().items() if str(op) not in kept}
    if operator_name(target) in _INEXACT or not (target in table or is_composite(target)):
        return None

    def call(*traced: Any) -> Any:
        args, kwargs = map_arg((node.args, node.kwargs), dict(zip(sources, traced)).__getitem__)
        return target(*args, **kwargs)

    with torch.no_grad(), mode, enable_python_dispatcher(), recording_guards(mode.shape_env):
        graph: GraphModule = make_fx(call, table)(*values)
        if any(_is_mutable(inner) for inner in graph.graph.nodes):
            pure = torch.func.functionalize(graph)
            graph = make_fx(lambda *traced: pure(*traced), table)(*values)
    stuck = any(inner.target is target or _is_mutable(inner) for inner in graph.graph.nodes)
    if stuck:
        return None
    output = graph.graph.output_node()
    traced = node.meta.get("val")
    if isinstance(traced, tuple | list):
        pairs = zip(output.args[0], traced, strict=True)
        output.args = ([part if _is_like(part, whole) else None for part, whole in pairs],)
    return graph


def _is_like(part: Node | None, traced: Any) -> bool:
    """A formula may give something else in place of a result that only training reads."""
    if part is None or not isinstance(traced, torch.Tensor):
        return True
    return (part.meta["val"].ndim, part.meta["val"].dtype) == (traced.ndim, traced.dtype)


def _is_mutable(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    operators = [getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED]
    return {**core_aten_decompositions_post_autograd(), **get_decompositions(operators)}
