"""The compiler's table of contents."""

from collections.abc import Callable

import tvm
from tvm import relax

from relay_frontend.transform.add_replay import add_replay
from relay_frontend.transform.choose_layouts import choose_layouts
from relay_frontend.transform.copy_aliased_outputs import copy_aliased_outputs
from relay_frontend.transform.fold_into_weights import fold_into_weights
from relay_frontend.transform.fuse import fuse_main, fuse_prepare
from relay_frontend.transform.graph import Graph
from relay_frontend.transform.mark_exact_weights import mark_exact_weights
from relay_frontend.transform.plan_kernels import plan_main, plan_prepare
from relay_frontend.transform.remove_dead_nodes import remove_dead_nodes
from relay_frontend.transform.settings import Settings
from relay_frontend.transform.split_batch_norms import split_batch_norms
from relay_frontend.transform.split_joins import split_joins
from relay_frontend.transform.write_in_place import write_in_place

GRAPH_PHASES: dict[str, list[Callable[[Graph, Settings], Graph]]] = {
    "simplify": [
        remove_dead_nodes,
        split_joins,
        split_batch_norms,
        fold_into_weights,
        remove_dead_nodes,
    ],
    "layout": [choose_layouts, remove_dead_nodes, copy_aliased_outputs, write_in_place],
    "fuse": [mark_exact_weights, fuse_main],
    "plan": [plan_main, fuse_prepare, plan_prepare],
}

# Then, on the Relax functions that call the kernels.
RELAX_PHASES: dict[str, list[tvm.transform.Pass]] = {
    "memory": [
        relax.transform.StaticPlanBlockMemory(),
        add_replay,
    ],
    "vm": [
        relax.transform.LowerAllocTensor(),
        relax.transform.KillAfterLastUse(),
        relax.transform.LowerRuntimeBuiltin(),
        relax.transform.ComputePrimValue(),
        relax.transform.VMShapeLower(),
        relax.transform.AttachGlobalSymbol(),
    ],
}
