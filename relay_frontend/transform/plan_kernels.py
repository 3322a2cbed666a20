"""Ask the schedules how each distinct kernel runs, and pack weights as they say."""

import logging
from dataclasses import replace

import schedules
from relay_frontend.op.product import pack_weight
from relay_frontend.transform.graph import Graph, KernelCall, Value
from relay_frontend.transform.settings import Settings
from schedules.planning import Plan

_log = logging.getLogger("topi_ext")


def allows_winograd(call: KernelCall, graph: Graph, settings: Settings) -> bool:
    return settings.winograd and graph.exact_weights.isdisjoint(call.inputs)


def plan_main(graph: Graph, settings: Settings) -> Graph:
    result = graph.emptied()
    plans: dict[tuple[str, bool], Plan] = {}
    packed: dict[tuple[Value, str], Value] = {}
    for done, node in enumerate(graph.nodes):
        _log.debug("scheduling", extra={"progress": ("scheduling", done, len(graph.nodes))})
        if not isinstance(node, KernelCall):
            result.nodes.append(node)
            continue
        winograd = allows_winograd(node, graph, settings)
        key = node.workload.key, winograd
        inputs = list(node.inputs)
        if key not in plans:
            plans[key] = schedules.plan(
                node.workload, settings.target, winograd=winograd, history=settings.history
            )
        if packing := plans[key].packing:
            weight = inputs[packing.operand]
            use = weight, repr(packing.options)
            if use not in packed:
                packed[use] = result.emit(pack_weight, weight, layer=node.layer, **packing.options)
                packed[use].is_constant = True
            inputs[packing.operand] = packed[use]
        result.nodes.append(replace(node, inputs=inputs, plan=plans[key]))
    matched = sum(plan.is_tuned for plan in plans.values())
    settings.history.report(matched, len(plans), settings.target)
    return replace(result, outputs=graph.outputs)


def plan_prepare(graph: Graph, settings: Settings) -> Graph:
    """These run once, so nothing is packed or tuned for them."""
    nodes, plans = list(graph.nodes), dict[str, Plan]()
    for position, node in enumerate(nodes):
        if isinstance(node, KernelCall) and node.plan is None:
            operands = tuple(replace(o, is_constant=False) for o in node.workload.operands)
            workload = replace(node.workload, operands=operands)
            if workload.key not in plans:
                plans[workload.key] = schedules.plan(workload, settings.preparing, knobs={})
            nodes[position] = replace(node, plan=plans[workload.key])
    return replace(graph, nodes=nodes)
