"""Ask the schedules how each distinct kernel runs, and pack weights as they say."""

import logging
from dataclasses import replace

from relay_frontend.graph.ir import Graph, KernelCall, Value
from relay_frontend.op.matmul import pack_weight
from schedules.planning.options import BuildOptions
from schedules.planning.planner import plan
from schedules.planning.plans import Plan

_log = logging.getLogger("topi_ext")


def allows_winograd(call: KernelCall, graph: Graph, options: BuildOptions) -> bool:
    return options.winograd and graph.exact_weights.isdisjoint(call.inputs)


def plan_main(graph: Graph, options: BuildOptions) -> Graph:
    result = graph.emptied()
    plans: dict[tuple[object, bool], Plan] = {}
    packed: dict[tuple[Value, str], Value] = {}
    for done, node in enumerate(graph.nodes):
        _log.debug("scheduling", extra={"progress": ("scheduling", done, len(graph.nodes))})
        if not isinstance(node, KernelCall):
            result.nodes.append(node)
            continue
        winograd = allows_winograd(node, graph, options)
        key = node.workload.identity, winograd
        inputs = list(node.inputs)
        if key not in plans:
            plans[key] = plan(node.workload, replace(options, winograd=winograd))
        for packing in plans[key].packings:
            weight = inputs[packing.operand]
            use = weight, repr(packing.options)
            if use not in packed:
                packed[use] = result.emit(pack_weight, weight, layer=node.layer, **packing.options)
                packed[use].is_constant = True
            inputs[packing.operand] = packed[use]
        result.nodes.append(replace(node, inputs=inputs, plan=plans[key]))
    matched = sum(made.is_tuned for made in plans.values())
    options.history.report(matched, len(plans), options.target)
    return replace(result, outputs=graph.outputs)


def plan_prepare(graph: Graph, options: BuildOptions) -> Graph:
    """These run once, so nothing is packed or tuned for them."""
    nodes, plans = list(graph.nodes), dict[str, Plan]()
    for position, node in enumerate(nodes):
        if isinstance(node, KernelCall) and node.plan is None:
            operands = tuple(replace(o, is_constant=False) for o in node.workload.operands)
            workload = replace(node.workload, operands=operands)
            if workload.key not in plans:
                plans[workload.key] = plan(workload, BuildOptions(options.preparing))
            nodes[position] = replace(node, plan=plans[workload.key])
    return replace(graph, nodes=nodes)
