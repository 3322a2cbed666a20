"""A GPU's `main` as a Relax function for TVM's virtual machine. The host gives it its memory."""

import functools
from collections.abc import Sequence

import tvm
from tvm import relax
from tvm.ir import Expr, Var

from relay_frontend.emit.call_plan import Call, CallPlan, Stage
from relay_frontend.emit.plan_memory import bytes_of
from relay_frontend.graph.ir import Value
from topi_ext.language.sizes import Shape, Size, as_index, greatest, same

_ANYTHING = relax.AnyType()
_BYTES = relax.TensorType(dtype="uint8", ndim=1)
_CALLBACKS = ("reserve", "allocate", "note_sizes", "read_sizes")


def write_relax(plan: CallPlan) -> relax.Function:
    """It is called as docs/file-formats.md describes for version 1."""
    return _Writer(plan).write()


class _Writer:
    def __init__(self, plan: CallPlan) -> None:
        self._plan = plan
        self._builder = relax.BlockBuilder()
        self._values = {v: relax.Var(f"input{i}", _type(v)) for i, v in enumerate(plan.inputs)}
        self._host = {name: relax.Var(name, _ANYTHING) for name in _CALLBACKS}

    def write(self) -> relax.Function:
        plan, builder, values = self._plan, self._builder, self._values
        bundle = relax.Var("weights", tvm.ir.TupleType([_type(value) for value in plan.weights]))
        notes = {"num_input": len(plan.inputs), "relax.force_pure": True}
        with builder.function(plan.name, [*values.values(), bundle, *self._host.values()], notes):
            for position, weight in enumerate(plan.weights):
                values[weight] = builder.emit(relax.TupleGetItem(bundle, position))
            for stage in plan.stages:
                self._write_stage(stage)
            results = [values[value] for value in (*plan.outputs, *plan.statuses)]
            builder.emit_func_output(relax.Tuple(results))
        return builder.finalize()[plan.name]

    def _write_stage(self, stage: Stage) -> None:
        values = self._values
        if stage.counts is not None:
            self._name_sizes(values[stage.counts], stage.found)
        memory = self._reserve([value for value in stage.made if value in self._plan.slots])
        for step in stage.steps:
            if isinstance(step, Call):
                values |= {v: self._allocate(v, memory) for v in step.results if v not in values}
                operands, results = (
                    [values[v] for v in vs] for vs in (step.operands, step.results)
                )
                scalars = (size for size, _ in step.scalars)
                self._builder.emit(
                    _call(step.symbol, *operands, *scalars, *results, gives=_ANYTHING)
                )
            else:
                view = relax.op.reshape(values[step.source], _shape(step.result.shape))
                values[step.result] = self._builder.emit(view)

    def _reserve(self, values: Sequence[Value]) -> dict[int, Expr]:
        """The slots of `values`, large enough for them. Their sizes are all known by now."""
        if not values:
            return {}
        slots = self._plan.slots
        needs: list[list[Size]] = [[0] for _ in range(max(slots.values()) + 1)]
        for value in values:
            need = needs[slots[value]]
            size = bytes_of(value)
            need += [] if any(same(size, other) for other in need) else [size]
        sizes = _shape([functools.reduce(greatest, need) for need in needs])
        memory = self._ask_host("reserve", sizes, gives=tvm.ir.TupleType([_BYTES] * len(needs)))
        return {
            slot: self._builder.emit(memory[slot]) for slot in sorted({slots[v] for v in values})
        }

    def _name_sizes(self, counts: Expr, names: Sequence[Var]) -> None:
        # TVM itself would copy them on the default stream, before ours has counted.
        shape = self._ask_host("read_sizes", counts, gives=relax.ShapeType(ndim=len(names)))
        self._builder.match_cast(shape, relax.ShapeType(list(names)))
        # The host checks what is required of them before anything is sized by them.
        self._ask_host("note_sizes", shape, gives=_ANYTHING)

    def _allocate(self, value: Value, slots: dict[int, Expr]) -> Expr:
        if value in self._plan.slots:
            memory = slots[self._plan.slots[value]]
        else:  # TVM's pool would keep a block of every size, and hand it to any stream
            memory = self._ask_host("allocate", _shape([bytes_of(value)]), gives=_BYTES)
        dtype = tvm.ir.GenericConst(tvm.DataType(value.dtype), _ANYTHING)
        view = "runtime.TVMTensorCreateView", memory, _shape(value.shape), dtype, as_index(0)
        return self._builder.emit(_call(*view, gives=_type(value)))

    def _ask_host(self, name: str, argument: Expr, gives: tvm.ir.Type) -> Expr:
        call = "vm.builtin.invoke_closure", [self._host[name], argument]
        return self._builder.emit(relax.op.call_builtin_with_ctx(*call, ty_args=gives))


def _type(value: Value) -> relax.TensorType:
    return relax.TensorType([as_index(size) for size in value.shape], value.dtype)


def _call(name: str, *args: Expr, gives: tvm.ir.Type) -> Expr:
    return relax.Call(relax.ExternFunc(name), args, ty_args=[gives])


def _shape(sizes: Shape) -> Expr:
    return relax.ShapeExpr([as_index(size) for size in sizes])
