"""From the planned graph to a Relax module of two functions, `prepare` and `main`."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import tvm
from tvm import relax, tirx
from tvm.ir import Expr, Var
from tvm.target import Target

from relay_frontend.emit.plan_memory import bytes_of, overlaid, plan_memory
from relay_frontend.graph.ir import Graph, KernelCall, Node, Value
from relay_frontend.op.kinds import Kind
from schedules.codegen import TRUSTS_CALLER
from schedules.cuda.passes.scratch import without_allocations
from schedules.kernel.code import nodes_in, substituted
from schedules.planning.plans import Plan
from topi_ext.language.sizes import Shape, Size, as_index, greatest, same

_ANYTHING = relax.AnyType()
_BYTES = relax.TensorType(dtype="uint8", ndim=1)
_LONGEST_NAME = 48  # characters: a kernel is named after all its operators, and names a file


@dataclass
class Function:
    """One function, and the kernels that it calls by name."""

    function: relax.Function = None
    kernels: dict[str, tirx.PrimFunc] = field(default_factory=dict)
    calls: list[tuple[str, KernelCall]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def write_relax(graph: Graph, target: Target) -> tuple[Function, Function]:
    """`prepare` and `main`, which are called as `Artifact` describes."""
    early = [node for node in graph.nodes if node.outputs[0].is_constant]
    late = [node for node in graph.nodes if not node.outputs[0].is_constant]
    prepared = list(dict.fromkeys(v for node in late for v in node.inputs if v.is_constant))
    is_gpu = target.kind.name == "cuda"
    slots = plan_memory(late, graph.outputs, overwrites=not is_gpu)
    return (
        _Writer("prepare", False, {}).write([], list(graph.weights), early, prepared),
        _Writer("main", is_gpu, slots).write(graph.inputs, prepared, late, graph.outputs),
    )


class _Writer:
    """On a GPU, the host gives all memory, and kernels' own scratch is in slots too."""

    def __init__(self, name: str, is_gpu: bool, slots: Mapping[Value, int]) -> None:
        self._name = name
        self._is_gpu = is_gpu
        self._slots = dict(slots)
        self._first_scratch_slot = max(slots.values(), default=-1) + 1
        self._builder = relax.BlockBuilder()
        self._result = Function()
        self._values: dict[Value, Expr] = {}
        self._statuses: list[Expr] = []
        callbacks = ["reserve", "allocate", "note_sizes", *["read_sizes"] * is_gpu]
        self._host = {name: relax.Var(name, _ANYTHING) for name in callbacks}
        self._memory: dict[int, Expr] = {}  # by slot
        self._kernels: dict[int, tuple[str, list[tuple[Expr, str]]]] = {}  # by the id of a plan

    def write(
        self,
        inputs: Sequence[Value],
        weights: Sequence[Value],
        nodes: Sequence[Node | KernelCall],
        outputs: Sequence[Value],
    ) -> Function:
        builder = self._builder
        values = self._values
        self._wholes = overlaid(nodes)
        self._scratch = {id(n): self._scratch_of(n) for n in nodes if isinstance(n, KernelCall)}
        values |= {value: relax.Var(f"input{i}", _type(value)) for i, value in enumerate(inputs)}
        bundle = relax.Var("weights", tvm.ir.TupleType([_type(value) for value in weights]))
        notes = {"num_input": len(inputs), "relax.force_pure": True}
        with builder.function(self._name, [*values.values(), bundle, *self._host.values()], notes):
            for position, weight in enumerate(weights):
                values[weight] = builder.emit(relax.TupleGetItem(bundle, position))
            for names_sizes, run in itertools.groupby(nodes, _names_sizes):
                self._write_run(list(run), names_sizes)
            results = [*(values[value] for value in outputs), *self._statuses]
            builder.emit_func_output(relax.Tuple(results))
        self._result.function = builder.finalize()[self._name]
        return self._result

    def _write_run(self, nodes: Sequence[Node | KernelCall], names_sizes: bool) -> None:
        made = [v for node in nodes for v in (*node.outputs, *self._scratch.get(id(node), ()))]
        self._reserve([value for value in made if value in self._slots])
        for node in nodes:
            if isinstance(node, KernelCall):
                self._write_call(node)
            elif names_sizes:
                self._name_sizes(self._values[node.inputs[0]], node.options["names"])
            elif node.kind is Kind.VIEW:
                view = relax.op.reshape(self._values[node.inputs[0]], _shape(node.outputs[0].shape))
                self._values[node.outputs[0]] = self._builder.emit(view)

    def _reserve(self, values: Sequence[Value]) -> None:
        """Make the slots large enough for `values`, whose sizes are all known by now."""
        if not values:
            return
        needs: list[list[Size]] = [[0] for _ in range(max(self._slots.values()) + 1)]
        for value in values:
            need = needs[self._slots[value]]
            size = bytes_of(value)
            need += [] if any(same(size, other) for other in need) else [size]
        sizes = _shape([functools.reduce(greatest, need) for need in needs])
        kind = tvm.ir.TupleType([_BYTES] * len(needs))
        memory = self._ask_host("reserve", sizes, gives=kind)
        used = sorted({self._slots[value] for value in values})
        self._memory = {slot: self._builder.emit(memory[slot]) for slot in used}

    def _name_sizes(self, counts: Expr, names: Sequence[Var]) -> None:
        kind = relax.ShapeType(ndim=len(names))
        if self._is_gpu:  # TVM would copy them on the default stream, before ours has counted
            shape = self._ask_host("read_sizes", counts, gives=kind)
        else:
            shape = self._builder.emit(_call("vm.builtin.tensor_to_shape", counts, gives=kind))
        self._builder.match_cast(shape, relax.ShapeType(list(names)))
        # The host checks what is required of them before anything is sized by them.
        self._ask_host("note_sizes", shape, gives=_ANYTHING)

    def _scratch_of(self, call: KernelCall) -> list[Value]:
        """It lasts for one call, so all kernels share the same few slots."""
        assert call.plan is not None
        _, pieces = self._kernel(call.plan, call.workload.name)

        def in_our_sizes(size: Expr) -> Expr:
            return substituted(size, {var: call.sizes[var.name] for var in nodes_in(size, Var)})

        values = [Value([in_our_sizes(size)], dtype) for size, dtype in pieces]
        self._slots.update(zip(values, itertools.count(self._first_scratch_slot)))
        return values

    def _write_call(self, call: KernelCall) -> None:
        assert call.plan is not None
        symbol, _ = self._kernel(call.plan, call.workload.name)
        faults = call.plan.faults
        args = [self._values[value] for value in call.inputs]
        args += [call.sizes[scalar.name] for scalar in call.workload.scalars]
        wholes = [self._wholes.get(value, value) for value in call.outputs]
        self._values |= {v: self._allocate(v) for v in wholes if v not in self._values}
        results = [self._values[value] for value in wholes]
        statuses = [self._allocate(Value([2], "int64")) for _ in faults]  # position, value
        own = list(map(self._allocate, self._scratch[id(call)]))
        self._builder.emit(_call(symbol, *args, *results, *statuses, *own, gives=_ANYTHING))
        self._statuses += statuses
        where = f" (in {call.layer})" if call.layer else ""
        self._result.faults += [message + where for message in faults]
        self._result.calls.append((symbol, call))

    def _allocate(self, value: Value) -> Expr:
        shape = _shape(value.shape)
        zero = as_index(0)
        dtype = tvm.ir.GenericConst(tvm.DataType(value.dtype), _ANYTHING)
        if value in self._slots:
            memory = self._memory[self._slots[value]]
        elif value.is_static and not self._is_gpu:
            return self._builder.emit(relax.op.builtin.alloc_tensor(shape, dtype, zero))
        else:  # TVM's pool would keep a block of every size, and hand it to any stream
            memory = self._ask_host("allocate", _shape([bytes_of(value)]), gives=_BYTES)
        view = "runtime.TVMTensorCreateView", memory, shape, dtype, zero
        return self._builder.emit(_call(*view, gives=_type(value)))

    def _ask_host(self, name: str, argument: Expr, gives: tvm.ir.Type) -> Expr:
        call = "vm.builtin.invoke_closure", [self._host[name], argument]
        return self._builder.emit(relax.op.call_builtin_with_ctx(*call, ty_args=gives))

    def _kernel(self, plan: Plan, name: str) -> tuple[str, list[tuple[Expr, str]]]:
        """The plan's symbol, and the size and dtype of each piece of scratch that it takes."""
        if id(plan) not in self._kernels:
            identifier = re.sub(r"[^A-Za-z0-9]+", "_", name)[:_LONGEST_NAME]
            symbol = f"{self._name}{len(self._kernels)}_{identifier}"
            function = plan.function
            scratch: list[tuple[Expr, str]] = []
            if self._is_gpu:
                function, scratch = without_allocations(function)
            function = function.with_attr(TRUSTS_CALLER, True)
            self._result.kernels[symbol] = function
            self._kernels[id(plan)] = symbol, scratch
        return self._kernels[id(plan)]


def _type(value: Value) -> relax.TensorType:
    return relax.TensorType([as_index(size) for size in value.shape], value.dtype)


def _call(name: str, *args: Expr, gives: tvm.ir.Type) -> Expr:
    return relax.Call(relax.ExternFunc(name), args, ty_args=[gives])


def _shape(sizes: Shape) -> Expr:
    return relax.ShapeExpr([as_index(size) for size in sizes])


def _names_sizes(node: Node | KernelCall) -> bool:
    return isinstance(node, Node) and node.kind is Kind.SIZES
