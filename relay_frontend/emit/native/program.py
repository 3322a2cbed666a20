"""A plan of calls as the `Program` of schedules/host/native/program.h, field for field."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm

from relay_frontend.emit.call_plan import Call, CallPlan, Stage, View
from relay_frontend.emit.native.formulas import BOOL, FLOAT, INT, Formulas, Term, type_of
from relay_frontend.emit.native.tables import Address, Field, Tables
from relay_frontend.emit.plan_memory import bytes_of
from relay_frontend.graph.ir import Value
from relay_frontend.runtime.artifact import KernelInfo
from relay_frontend.runtime.expression import names_in
from relay_frontend.runtime.limits import MOST_BYTES, described
from relay_frontend.runtime.signature import Condition, Signature, shape_text
from schedules.host import cpu_features
from schedules.host.machine import Machine

_PACKED_KINDS = {INT: 1, BOOL: 2, FLOAT: 3}  # TVM's type indices
_PACKED_TENSOR = 7


def write_program(
    plan: CallPlan, signature: Signature, kernels: Sequence[KernelInfo], machine: Machine
) -> str:
    """LLVM IR that defines `topi_program`."""
    return _Writer(plan, signature, kernels).write(machine)


class _Writer:
    def __init__(self, plan: CallPlan, signature: Signature, kernels: Sequence[KernelInfo]) -> None:
        self._plan = plan
        self._signature = signature
        self._origins: dict[str, tuple[int, int]] = {}  # by symbol: an input, and its axis
        for position, info in enumerate(signature.inputs):
            for axis, size in enumerate(info.shape):
                if isinstance(size, str):
                    self._origins.setdefault(size, (position, axis))
        names = [*self._origins, *signature.found_sizes]
        self._symbols = {name: place for place, name in enumerate(names)}
        self._numbers = [0] * len(names)
        self._places: dict[tuple[str, Term], int] = {}  # by the function that stores it, if any
        self._known = dict.fromkeys(self._origins)  # the symbols so far
        self._homes = {value: home for home, value in enumerate([*plan.inputs, *plan.weights])}
        self._home_count = len(plan.inputs) + len(plan.weights)
        self._slots = self._all_slots()
        self._functions: list[Formulas] = []
        distinct = {kernel.bytes: kernel for kernel in kernels}.values()
        self._unlimited = [
            k for k in distinct if not k.bytes.isdecimal() or int(k.bytes) > MOST_BYTES
        ]

    def write(self, machine: Machine) -> str:
        plan = self._plan
        calls = [step for stage in plan.stages for step in stage.steps if isinstance(step, Call)]
        stages: list[Field] = list(map(self._stage, plan.stages))
        inputs: list[Field] = list(map(self._input, range(len(plan.inputs))))
        outputs: list[Field] = list(map(self._output, plan.outputs))
        root = (
            machine.cpu,
            cpu_features.mask_of(machine.architecture, machine.required),
            len(plan.weights),
            self._home_count,
            max([len(plan.outputs), *(slot + 1 for slot in self._slots.values())]),
            max((len(c.operands) + len(c.scalars) + len(c.results) for c in calls), default=0),
            max((sum(len(v.shape) for v in (*c.operands, *c.results)) for c in calls), default=0),
            list[Field](self._numbers),
            list[Field](map(self._symbol, self._symbols)),
            inputs,
            outputs,
            stages,
            list[Field]((text, self._homes[v]) for text, v in zip(plan.faults, plan.statuses)),
        )
        kernels = (
            f"declare i32 @__tvm_ffi_{symbol}(ptr, ptr, i32, ptr)" for symbol in plan.kernels
        )
        tables = Tables().definitions("topi_program", root)
        return "\n".join(
            [f"; The program of {plan.name}", *kernels, *map(str, self._functions), tables]
        )

    def _all_slots(self) -> dict[Value, int]:
        """The outputs' come first, then the shared ones, then one for each other value."""
        plan = self._plan
        steps = (step for stage in plan.stages for step in stage.steps)
        owners: dict[Value, Value] = {}
        for view in (step for step in steps if isinstance(step, View)):
            owners[view.result] = owners.get(view.source, view.source)
        slots = {value: len(plan.outputs) + slot for value, slot in plan.slots.items()}
        free = max([len(plan.outputs), *(slot + 1 for slot in slots.values())])
        for position, output in enumerate(plan.outputs):
            slots.setdefault(owners.get(output, output), position)
        left = [value for stage in plan.stages for value in stage.made if value not in slots]
        return slots | {value: slot for slot, value in enumerate(left, free)}

    def _stage(self, stage: Stage) -> Field:
        self._functions.append(Formulas(f"sizes{len(self._functions)}", self._symbols))
        found = [name.name for name in stage.found]
        self._known |= dict.fromkeys(found)
        counts = (0, 0)
        if stage.counts is not None:
            counts = self._homes[stage.counts], np.dtype(stage.counts.dtype).itemsize
        conditions, limits, needs = self._conditions(found), self._limits(), self._needs(stage.made)
        steps: list[Field] = []
        for step in stage.steps:
            if isinstance(step, View):
                self._homes[step.result] = self._homes[step.source]
            else:
                steps.append((Address(f"__tvm_ffi_{step.symbol}"), self._arguments(step)))
        places: list[Field] = [self._symbols[name] for name in found]
        return counts, places, Address(self._formulas.name), conditions, limits, needs, steps

    def _conditions(self, found: Sequence[str]) -> list[Field]:
        """Those that can be checked once `found` are known, and could not be before."""
        if not found:
            return [self._condition(c, list(self._origins)) for c in self._signature.conditions]
        late = [(c, names_in(c.expression)) for c in self._signature.late_conditions]
        return [
            self._condition(condition, sorted(needed))
            for condition, needed in late
            if needed <= self._known.keys() and not needed.isdisjoint(found)
        ]

    def _condition(self, condition: Condition, shown: Sequence[str]) -> Field:
        names = [self._symbols[name] for name in names_in(condition.expression)]
        return (
            condition.refusal({}, {}),
            self._number(self._formulas.condition(condition.expression)),
            names[0] if len(names) == 1 else -1,
            [self._symbols[name] for name in shown],
        )

    def _limits(self) -> list[Field]:
        ready = [k for k in self._unlimited if names_in(k.bytes) <= self._known.keys()]
        self._unlimited = [kernel for kernel in self._unlimited if kernel not in ready]
        return [(described(k), self._number(self._formulas.magnitude(k.bytes))) for k in ready]

    def _needs(self, made: Sequence[Value]) -> list[Field]:
        """A slot has a new home in each stage, since earlier values stay behind if it grows."""
        by_slot: dict[int, list[Value]] = {}
        for value in made:
            by_slot.setdefault(self._slots[value], []).append(value)
        needs: list[Field] = []
        for slot, values in by_slot.items():
            sizes = list(map(bytes_of, values))
            fixed = max((size for size in sizes if isinstance(size, int)), default=0)
            symbolic = (size for size in sizes if not isinstance(size, int))
            terms = dict.fromkeys(map(self._formulas.size, [fixed, *symbolic]))
            greater: Callable[[Term, Term], Term] = functools.partial(self._formulas.binary, "max")
            needs.append((self._home_count, slot, self._number(functools.reduce(greater, terms))))
            self._homes |= dict.fromkeys(values, self._home_count)
            self._home_count += 1
        return needs

    def _arguments(self, call: Call) -> list[Field]:
        def tensor(value: Value) -> Field:
            dtype = tvm.DataType(value.dtype)
            packed = dtype.type_code | dtype.bits << 8 | dtype.lanes << 16
            return _PACKED_TENSOR, self._homes[value], packed, self._sizes(value.shape)

        def scalar(size: Any, dtype: str) -> Field:
            term = self._formulas.cast(self._formulas.size(size), type_of(dtype))
            return _PACKED_KINDS[term.type], self._number(term), 0, []

        scalars = (scalar(*given) for given in call.scalars)
        return [*map(tensor, call.operands), *scalars, *map(tensor, call.results)]

    def _input(self, position: int) -> Field:
        info = self._signature.inputs[position]
        places: list[Field] = [
            self._symbols[size] if isinstance(size, str) else self._size(size)
            for size in info.shape
        ]
        return (
            repr(info.name),
            info.dtype,
            shape_text(info.shape),
            np.dtype(info.dtype).itemsize,
            places,
        )

    def _output(self, value: Value) -> Field:
        return (
            value.dtype,
            self._homes[value],
            self._size(bytes_of(value)),
            self._sizes(value.shape),
        )

    def _symbol(self, name: str) -> Field:
        if name not in self._origins:
            return name, None, -1, -1, 0, -1
        position, axis = self._origins[name]
        origin = f"axis {axis} of input {self._signature.inputs[position].name!r}"
        least, most = self._signature.ranges.get(name, (0, None))
        return name, origin, position, axis, least, -1 if most is None or most >= 2**63 else most

    @property
    def _formulas(self) -> Formulas:
        return self._functions[-1]

    def _sizes(self, shape: Sequence[Any]) -> list[Field]:
        return list(map(self._size, shape))

    def _size(self, size: Any) -> int:
        return self._number(self._formulas.size(size))

    def _number(self, term: Term) -> int:
        """Where among the numbers `term` will be, once this stage's formulas have run."""
        is_constant = term.type == INT and not term.text.startswith("%")
        key = "" if is_constant else self._formulas.name, term
        if key not in self._places:
            self._places[key] = len(self._numbers)
            self._numbers.append(int(term.text) if is_constant else 0)
            if not is_constant:
                self._formulas.store(term, self._places[key])
        return self._places[key]
