"""From the planned graph to a Relax module of two functions, `prepare` and `main`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import tvm
from tvm import relax, tirx
from tvm.ir import Expr, Var
from tvm.target import Target

from relay_frontend.op.kinds import Kind
from relay_frontend.runtime.artifact import READ_SIZES
from relay_frontend.transform.graph import Graph, KernelCall, Node, Value
from schedules.code import nodes_in, substituted
from schedules.cuda.scratch import without_allocations
from schedules.planning import Plan
from topi_ext.sizes import as_index


@dataclass
class Function:
    """One function, and the kernels that it calls by name."""

    function: relax.Function = None
    kernels: dict[str, tirx.PrimFunc] = field(default_factory=dict)
    calls: list[tuple[str, KernelCall]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def write_relax(graph: Graph, target: Target) -> tuple[Function, Function]:
    """`prepare(weights)`, and `main(*inputs, prepared)`, which returns outputs, then statuses."""
    early = [node for node in graph.nodes if node.outputs[0].is_constant]
    late = [node for node in graph.nodes if not node.outputs[0].is_constant]
    prepared = list(dict.fromkeys(v for node in late for v in node.inputs if v.is_constant))
    plans_scratch = target.kind.name == "cuda"
    return (
        _Writer("prepare", False).write([], list(graph.weights), early, prepared),
        _Writer("main", plans_scratch).write(graph.inputs, prepared, late, graph.outputs),
    )


class _Writer:
    """With `plans_scratch`, the memory that kernels need for themselves is planned as outputs."""

    def __init__(self, name: str, plans_scratch: bool) -> None:
        self._name, self._plans_scratch = name, plans_scratch
        self._builder, self._result = relax.BlockBuilder(), Function()
        self._values: dict[Value, Expr] = {}
        self._statuses: list[Expr] = []
        self._kernels: dict[int, tuple[str, list[tuple[Expr, str]]]] = {}  # by the id of a plan

    def write(
        self,
        inputs: Sequence[Value],
        weights: Sequence[Value],
        nodes: Sequence[Node | KernelCall],
        outputs: Sequence[Value],
    ) -> Function:
        builder, values = self._builder, self._values
        values |= {value: relax.Var(f"input{i}", _type(value)) for i, value in enumerate(inputs)}
        bundle = relax.Var("weights", tvm.ir.TupleType([_type(value) for value in weights]))
        with builder.function(self._name, [*values.values(), bundle], {"num_input": len(inputs)}):
            with builder.dataflow():
                for position, weight in enumerate(weights):
                    values[weight] = builder.emit(relax.TupleGetItem(bundle, position))
                for node in nodes:
                    if isinstance(node, Node) and node.kind is Kind.SIZES:
                        self._name_sizes(node)
                    elif isinstance(node, Node):
                        view = _view(values[node.inputs[0]], node.outputs[0])
                        values[node.outputs[0]] = builder.emit(view)
                    else:
                        self._write_call(node)
                results = relax.Tuple([*(values[value] for value in outputs), *self._statuses])
                returned = builder.emit_output(results)
            builder.emit_func_output(returned)
        self._result.function = builder.finalize()[self._name]
        return self._result

    def _name_sizes(self, node: Node) -> None:
        counts, names = self._values[node.inputs[0]], node.options["names"]
        shape = relax.call_pure_packed(READ_SIZES, counts, ty_args=relax.ShapeType(ndim=len(names)))
        self._builder.match_cast(self._builder.emit(shape), relax.ShapeType(list(names)))

    def _write_call(self, call: KernelCall) -> None:
        assert call.plan is not None
        (symbol, scratch), faults = self._kernel(call.plan, call.workload.name), call.plan.faults

        def in_our_sizes(size: Expr) -> Expr:
            return substituted(size, {var: call.sizes[var.name] for var in nodes_in(size, Var)})

        args = [self._values[value] for value in call.inputs]
        args += [call.sizes[scalar.name] for scalar in call.workload.scalars]
        kept = [*map(_type, call.outputs), *[relax.TensorType([2], "int64")] * len(faults)]
        types = [*kept, *(relax.TensorType([in_our_sizes(size)], dtype) for size, dtype in scratch)]
        result = self._builder.emit(relax.call_dps_packed(symbol, args, types))
        made = [self._builder.emit(result[i]) for i in range(len(kept))] if types[1:] else [result]
        self._values |= zip(call.outputs, made, strict=False)
        self._statuses += made[len(call.outputs) :]
        where = f" (in {call.layer})" if call.layer else ""
        self._result.faults += [message + where for message in faults]
        self._result.calls.append((symbol, call))

    def _kernel(self, plan: Plan, name: str) -> tuple[str, list[tuple[Expr, str]]]:
        """The plan's symbol, and the size and dtype of each piece of scratch that it takes."""
        if id(plan) not in self._kernels:
            symbol = f"{self._name}{len(self._kernels)}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:48]}"
            function, scratch = plan.function, list[tuple[Expr, str]]()
            if self._plans_scratch:
                function, scratch = without_allocations(function)
            self._result.kernels[symbol], self._kernels[id(plan)] = function, (symbol, scratch)
        return self._kernels[id(plan)]


def _type(value: Value) -> relax.TensorType:
    return relax.TensorType([as_index(size) for size in value.shape], value.dtype)


def _view(source: Expr, result: Value) -> Expr:
    return relax.op.reshape(source, relax.ShapeExpr([as_index(size) for size in result.shape]))
