"""The tensors that reach users' operators when a model runs on an example."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relay_frontend.accuracy.local_build import built_here
from relay_frontend.graph.ir import Graph, KernelCall, Value
from relay_frontend.runtime.runner import Runner
from relay_frontend.runtime.signature import Signature
from schedules.planning.options import BuildOptions


def real_inputs(
    graph: Graph,
    signature: Signature,
    calls: Sequence[KernelCall],
    example: Sequence[np.ndarray],
    options: BuildOptions,
) -> dict[Value, np.ndarray]:
    """`graph` is not yet fused into `calls`. Made-up boxes and offsets would mislead a tuner."""
    known = {*graph.inputs, *graph.weights, *(v for node in graph.nodes for v in node.outputs)}
    own = (call for call in calls if any(step.own for step in call.workload.steps))
    wanted = list(dict.fromkeys(v for call in own for v in call.inputs if v in known))
    if not wanted:
        return {}
    tapped = replace(graph, outputs=[*graph.outputs, *wanted])
    results = Runner(built_here(tapped, signature, options)).run(example)
    return dict(zip(wanted, results[len(graph.outputs) :], strict=True))
