"""From the planned graph to a Relax module of two functions, `prepare` and `main`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import tvm
from tvm import relax
from tvm.ir import Expr

from relay_frontend.transform.graph import Graph, KernelCall, Node, Value
from schedules.planning import Plan
from topi_ext.sizes import as_index


@dataclass
class Function:
    """One function, and the kernels that it calls by name."""

    function: relax.Function = None
    kernels: dict[str, Plan] = field(default_factory=dict)
    calls: list[tuple[str, KernelCall]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def write_relax(graph: Graph) -> tuple[Function, Function]:
    """`prepare(weights)`, and `main(*inputs, prepared)`, which returns outputs, then statuses."""
    early = [node for node in graph.nodes if node.outputs[0].is_constant]
    late = [node for node in graph.nodes if not node.outputs[0].is_constant]
    prepared = list(dict.fromkeys(v for node in late for v in node.inputs if v.is_constant))
    return (
        _function("prepare", [], list(graph.weights), early, prepared),
        _function("main", graph.inputs, prepared, late, graph.outputs),
    )


def _function(
    name: str,
    inputs: Sequence[Value],
    weights: Sequence[Value],
    nodes: Sequence[Node | KernelCall],
    outputs: Sequence[Value],
) -> Function:
    builder, result, symbols = relax.BlockBuilder(), Function(), dict[int, str]()
    names: dict[Value, Expr] = {v: relax.Var(f"input{i}", _type(v)) for i, v in enumerate(inputs)}
    bundle = relax.Var("weights", tvm.ir.TupleType([_type(value) for value in weights]))
    statuses: list[Expr] = []
    with builder.function(name, [*names.values(), bundle], {"num_input": len(inputs)}):
        with builder.dataflow():
            names |= {v: builder.emit(relax.TupleGetItem(bundle, i)) for i, v in enumerate(weights)}
            for node in nodes:
                args = [names[value] for value in node.inputs]
                if isinstance(node, Node):
                    names[node.outputs[0]] = builder.emit(_view(args[0], node.outputs[0]))
                    continue
                assert node.plan is not None
                words = re.sub(r"[^A-Za-z0-9]+", "_", node.workload.name)[:48]
                symbol = symbols.setdefault(id(node.plan), f"{name}{len(symbols)}_{words}")
                args += [node.sizes[scalar.name] for scalar in node.workload.scalars]
                types = [
                    *map(_type, node.outputs),
                    *[relax.TensorType([2], "int64")] * len(node.plan.faults),
                ]
                call = builder.emit(relax.call_dps_packed(symbol, args, types))
                made = (
                    [call]
                    if len(types) == 1
                    else [builder.emit(call[i]) for i in range(len(types))]
                )
                names |= zip(node.outputs, made, strict=False)
                statuses += made[len(node.outputs) :]
                where = f" (in {node.layer})" if node.layer else ""
                result.faults += [message + where for message in node.plan.faults]
                result.kernels[symbol] = node.plan
                result.calls.append((symbol, node))
            returned = builder.emit_output(relax.Tuple([*(names[v] for v in outputs), *statuses]))
        builder.emit_func_output(returned)
    result.function = builder.finalize()[name]
    return result


def _type(value: Value) -> relax.TensorType:
    return relax.TensorType([as_index(size) for size in value.shape], value.dtype)


def _view(source: Expr, result: Value) -> Expr:
    return relax.op.reshape(source, relax.ShapeExpr([as_index(size) for size in result.shape]))
