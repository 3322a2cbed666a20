"""The compiler's table of contents."""

from collections.abc import Callable

from relay_frontend.graph.ir import Graph
from relay_frontend.transform.algebra.compose_layers import compose_layers
from relay_frontend.transform.algebra.fold_into_weights import fold_into_weights
from relay_frontend.transform.algebra.multiply_before_enlarging import multiply_before_enlarging
from relay_frontend.transform.algebra.slice_before_computing import slice_before_computing
from relay_frontend.transform.algebra.split_batch_norms import split_batch_norms
from relay_frontend.transform.algebra.untranspose_convolutions import untranspose_convolutions
from relay_frontend.transform.choose_layouts import choose_layouts
from relay_frontend.transform.copy_aliased_outputs import copy_aliased_outputs
from relay_frontend.transform.fuse import fuse_main, fuse_prepare
from relay_frontend.transform.join_in_place import join_in_place
from relay_frontend.transform.keep_own_scales import keep_own_scales
from relay_frontend.transform.mark_exact_weights import mark_exact_weights
from relay_frontend.transform.mark_own_schedules import mark_own_schedules
from relay_frontend.transform.narrow_layers import expose_own_layers, narrow_layers
from relay_frontend.transform.pad_in_place import pad_in_place
from relay_frontend.transform.plan_kernels import plan_main, plan_prepare
from relay_frontend.transform.recompose import recompose
from relay_frontend.transform.remove_dead_nodes import remove_dead_nodes
from relay_frontend.transform.split_joins import split_joins
from schedules.planning.options import BuildOptions

GRAPH_PHASES: dict[str, list[Callable[[Graph, BuildOptions], Graph]]] = {
    "simplify": [
        mark_own_schedules,
        remove_dead_nodes,
        recompose,
        remove_dead_nodes,
        expose_own_layers,
        split_joins,
        split_batch_norms,
        fold_into_weights,
        remove_dead_nodes,
        multiply_before_enlarging,
        untranspose_convolutions,
        remove_dead_nodes,
        slice_before_computing,
    ],
    "layout": [choose_layouts, remove_dead_nodes, compose_layers, remove_dead_nodes],
    "precision": [narrow_layers, keep_own_scales, remove_dead_nodes],
    "fuse": [
        copy_aliased_outputs,
        join_in_place,
        remove_dead_nodes,
        pad_in_place,
        mark_exact_weights,
        fuse_main,
    ],
    "plan": [plan_main, fuse_prepare, plan_prepare],
}


def run_phases(
    graph: Graph,
    options: BuildOptions,
    *,
    first: str = "simplify",
    last: str = "plan",
    after_each: Callable[[str, Graph], None] = lambda phase, graph: None,
) -> Graph:
    """The graph after the phases from `first` to `last`, both included."""
    phases = list(GRAPH_PHASES)
    for phase in phases[phases.index(first) : phases.index(last) + 1]:
        for graph_pass in GRAPH_PHASES[phase]:
            graph = graph_pass(graph, options)
        after_each(phase, graph)
    return graph
