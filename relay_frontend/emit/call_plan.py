"""The plan of kernel calls and memory that a CPU's `main` and a GPU's both follow."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tvm import tirx
from tvm.ir import Expr, Var
from tvm.target import Target

from relay_frontend.emit.plan_memory import overlaid, plan_memory
from relay_frontend.graph.ir import Graph, KernelCall, Node, Value
from relay_frontend.op.kinds import Kind
from schedules.codegen import TRUSTS_CALLER
from schedules.cuda.passes.scratch import without_allocations
from schedules.kernel.code import nodes_in, substituted
from schedules.planning.plans import Plan

_LONGEST_NAME = 48  # characters: a kernel is named after all its operators, and names a file


@dataclass(frozen=True)
class Call:
    """The kernel takes `operands`, `scalars` and `results`, in that order."""

    symbol: str
    operands: Sequence[Value]
    scalars: Sequence[tuple[Expr, str]]  # each with its dtype
    results: Sequence[Value]  # then its statuses, and on a GPU its scratch


@dataclass(frozen=True)
class View:
    source: Value
    result: Value


@dataclass
class Stage:
    """The steps between two countings. `counts` holds the sizes `found` by the first."""

    counts: Value | None = None
    found: Sequence[Var] = ()
    made: list[Value] = field(default_factory=list)  # the values that first need memory here
    steps: list[Call | View] = field(default_factory=list)


@dataclass
class CallPlan:
    """A value that has no slot has memory of its own: it is an output or a status."""

    name: str
    inputs: Sequence[Value]
    weights: Sequence[Value]
    outputs: Sequence[Value]
    slots: dict[Value, int]
    stages: list[Stage] = field(default_factory=lambda: [Stage()])
    statuses: list[Value] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # each status's message
    kernels: dict[str, tirx.PrimFunc] = field(default_factory=dict)
    calls: list[tuple[str, KernelCall]] = field(default_factory=list)

    def __str__(self) -> str:
        names = {value: f"input{i}" for i, value in enumerate(self.inputs)}
        names |= {value: f"weight{i}" for i, value in enumerate(self.weights)}
        lines = [f"# The calls of {self.name}"]
        for stage in self.stages:
            if stage.counts is not None:
                lines.append(
                    f"{', '.join(var.name for var in stage.found)} = {names[stage.counts]}"
                )
            for value in stage.made:
                names[value] = f"%{len(names)}"
                home = f"slot {self.slots[value]}" if value in self.slots else "its own memory"
                lines.append(f"{names[value]}: {value.dtype}{list(value.shape)} in {home}")
            for step in stage.steps:
                if isinstance(step, View):
                    names[step.result] = names[step.source]
                    continue
                operands, results = ([names[v] for v in vs] for vs in (step.operands, step.results))
                given = [*operands, *(str(size) for size, _ in step.scalars), *results]
                lines.append(f"{step.symbol}({', '.join(given)})")
        return "\n".join([*lines, f"return {', '.join(names[v] for v in self.outputs)}", ""])


def plan_calls(graph: Graph, target: Target) -> tuple[CallPlan, CallPlan]:
    """`prepare`, which makes from the model's weights those that `main` takes, and `main`."""
    early = [node for node in graph.nodes if node.outputs[0].is_constant]
    late = [node for node in graph.nodes if not node.outputs[0].is_constant]
    prepared = list(dict.fromkeys(v for node in late for v in node.inputs if v.is_constant))
    is_gpu = target.kind.name == "cuda"
    prepare = CallPlan("prepare", [], list(graph.weights), prepared, plan_memory(early, prepared))
    slots = plan_memory(late, graph.outputs, overwrites=not is_gpu)
    main = CallPlan("main", graph.inputs, prepared, graph.outputs, slots)
    return _Planner(prepare, False).plan(early), _Planner(main, is_gpu).plan(late)


class _Planner:
    """On a GPU, kernels' own scratch is in slots too."""

    def __init__(self, plan: CallPlan, is_gpu: bool) -> None:
        self._plan = plan
        self._is_gpu = is_gpu
        self._first_scratch_slot = max(plan.slots.values(), default=-1) + 1
        self._kernels: dict[int, tuple[str, list[tuple[Expr, str]]]] = {}  # by the id of a plan
        self._made: set[Value] = set()

    def plan(self, nodes: Sequence[Node | KernelCall]) -> CallPlan:
        stages = self._plan.stages
        wholes = overlaid(nodes)
        for node in nodes:
            if isinstance(node, KernelCall):
                inputs, outputs = (
                    [wholes.get(v, v) for v in vs] for vs in (node.inputs, node.outputs)
                )
                self._add_call(node, inputs, outputs)
            elif node.kind is Kind.SIZES:
                stages.append(Stage(node.inputs[0], node.options["names"]))
            elif node.kind is Kind.VIEW:
                stages[-1].steps.append(View(node.inputs[0], node.outputs[0]))
        return self._plan

    def _add_call(
        self, call: KernelCall, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        def in_our_sizes(size: Expr) -> Expr:
            return substituted(size, {var: call.sizes[var.name] for var in nodes_in(size, Var)})

        assert call.plan is not None
        plan, stage = self._plan, self._plan.stages[-1]
        symbol, pieces = self._kernel(call.plan, call.workload.name)
        # Scratch lasts for one call, so all kernels share the same few slots.
        scratch = [Value([in_our_sizes(size)], dtype) for size, dtype in pieces]
        plan.slots.update(zip(scratch, itertools.count(self._first_scratch_slot)))
        statuses = [Value([2], "int64") for _ in call.plan.faults]  # position, value
        results = [*outputs, *statuses, *scratch]
        stage.made += [value for value in dict.fromkeys(results) if value not in self._made]
        self._made.update(results)
        scalars = [(call.sizes[scalar.name], scalar.dtype) for scalar in call.workload.scalars]
        stage.steps.append(Call(symbol, inputs, scalars, results))
        plan.statuses += statuses
        where = f" (in {call.layer})" if call.layer else ""
        plan.faults += [message + where for message in call.plan.faults]
        plan.calls.append((symbol, call))

    def _kernel(self, plan: Plan, name: str) -> tuple[str, list[tuple[Expr, str]]]:
        """The plan's symbol, and the size and dtype of each piece of scratch that it takes."""
        if id(plan) not in self._kernels:
            identifier = re.sub(r"[^A-Za-z0-9]+", "_", name)[:_LONGEST_NAME]
            symbol = f"{self._plan.name}{len(self._kernels)}_{identifier}"
            function = plan.function
            scratch: list[tuple[Expr, str]] = []
            if self._is_gpu:
                function, scratch = without_allocations(function)
            self._plan.kernels[symbol] = function.with_attr(TRUSTS_CALLER, True)
            self._kernels[id(plan)] = symbol, scratch
        return self._kernels[id(plan)]
