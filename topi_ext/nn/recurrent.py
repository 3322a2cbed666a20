"""A recurrent layer's loop over its steps. The input's products are an ordinary `linear`."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of
from topi_ext.language.faults import first_fault
from topi_ext.language.requirements import (
    Requirement,
    check_floats,
    check_rank,
    check_same_dtype,
    require_shape,
)
from topi_ext.language.sizes import Shape, Size, as_index, ceil_div, shape_of, static
from topi_ext.language.stage import Role, note, stage
from topi_ext.nn.cells import PEEPHOLES, Activation, Cell, Phase
from topi_ext.scalars.arithmetic import constant, like

PANEL = 16  # units: a cache line of float32, which is whole vectors on any CPU
DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}


def recurrence(
    given: te.Tensor,
    weights: te.Tensor,
    first_hidden: te.Tensor,
    first_cell: te.Tensor | None = None,
    projection: te.Tensor | None = None,
    candidate_bias: te.Tensor | None = None,
    peepholes: te.Tensor | None = None,
    lengths: te.Tensor | None = None,
    *,
    gates: str,
    direction: str = "forward",
    activations: Sequence[Activation] = (),
    clip: float | None = None,
    resets_first: bool = False,
    couples_gates: bool = False,
) -> list[te.Tensor]:
    """Each step's hidden state, (steps, batch, directions * width), and then the last states.

    `given` is the input's part of every gate: (steps, batch, directions * gates * units). States
    are (directions, batch, size). `weights` and `projection` are `pack_panels` of (directions,
    depth, columns), `PANEL` wide and with a group for each gate. A step at or past a sequence's
    length gives zeros, and leaves its states alone. `Cell` has the other options.
    """
    tensors = dict(given=given, weights=weights, first_hidden=first_hidden, first_cell=first_cell)
    tensors.update(projection=projection, candidate_bias=candidate_bias)
    tensors.update(peepholes=peepholes, lengths=lengths)
    inputs = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    options: dict[str, Any] = dict(gates=gates, direction=direction, activations=activations)
    options.update(clip=clip, resets_first=resets_first, couples_gates=couples_gates)
    layer = Layer.of(inputs, options)
    requires = layer.check(inputs)
    results = layer.result_shapes

    def loops(sources: Sequence[tirx.Buffer], targets: Sequence[tirx.Buffer]) -> tirx.Stmt:
        return _one_after_another(layer, dict(zip([*inputs, *results], [*sources, *targets])))

    arguments = json.dumps([list(inputs), options])
    notes = {"role": Role.RECURRENCE.value, "arguments": arguments, "requires": requires}
    shapes = [list(map(as_index, shape)) for shape in results.values()]
    dtypes = [layer.dtype] * len(shapes)
    return list(te.extern(shapes, list(inputs.values()), loops, "recurrence", dtypes, attrs=notes))


def checked_lengths(lengths: te.Tensor, steps: Size, for_packing: bool = False) -> te.Tensor:
    """As int64. The host raises for one outside [0, steps], and `for_packing` for 0 or a rise."""
    check_rank(lengths, 1, "the sequences' lengths")
    shortest = int(for_packing)

    def length(i: Expr) -> Expr:
        return as_index(lengths(i))

    def is_bad(i: Expr) -> Expr:
        longest = te.min(length(te.max(i - 1, 0)), steps) if for_packing else steps
        return te.any(length(i) < shortest, length(i) > longest)

    bound = f"the input's {steps} steps" if isinstance(steps, int) else "the input's steps"
    rule = f"from {shortest} to {bound}" + ", and sorted from the longest" * for_packing
    message = f"a sequence has the length {{value}}, but lengths must be {rule}"
    status = first_fault(shape_of(lengths)[0], is_bad, length, message)
    harmless = as_index(steps)
    return stage(
        lengths.shape, lambda i: tirx.Select(status(0) < 0, length(i), harmless), "lengths"
    )


def arguments_of(result: te.Tensor) -> tuple[dict[str, te.Tensor], dict[str, Any]]:
    """The tensors and the options of the call that a result of `recurrence` claims to be from."""
    names, options = json.loads(note(result, "arguments"))
    return dict(zip(names, result.op.input_tensors, strict=True)), options


class Memory(Protocol):
    """A layer's inputs, results and scratch, by name."""

    def load(self, name: str, *at: Size) -> Expr: ...

    def store(self, name: str, at: Shape, value: Expr) -> None: ...


@dataclass(frozen=True)
class Layer:
    """The sizes of a `recurrence`, and what it does for one unit. Rules put the loops around it."""

    cell: Cell
    direction: str
    inputs: frozenset[str]
    dtype: str
    steps: Size
    batch: Size
    units: int
    width: int  # of the hidden state: not `units`, if it is projected

    @classmethod
    def of(cls, inputs: Mapping[str, te.Tensor], options: Mapping[str, Any]) -> "Layer":
        settings = dict(options)
        direction = settings.pop("direction")
        if direction not in DIRECTIONS:
            raise ValueError(f"the direction must be one of {list(DIRECTIONS)}, not {direction!r}")
        given, hidden = inputs["given"], inputs["first_hidden"]
        widest = inputs.get("first_cell", hidden)
        for what, tensor in (("input", given), ("hidden state", hidden), ("cell state", widest)):
            check_rank(tensor, 3, f"recurrence: the {what}")
        steps, batch, _ = shape_of(given)
        units = static(shape_of(widest)[-1], "recurrence: the number of units")
        width = static(shape_of(hidden)[-1], "recurrence: the hidden state's size")
        cell = Cell(**settings)
        return cls(cell, direction, frozenset(inputs), dtype_of(given), steps, batch, units, width)

    def check(self, inputs: Mapping[str, te.Tensor]) -> list[Requirement]:
        check_floats(inputs["given"], "recurrence: the input")
        check_same_dtype("recurrence", **{k: x for k, x in inputs.items() if k != "lengths"})
        if self.cell.is_lstm != ("first_cell" in inputs):
            raise ValueError("recurrence: an LSTM has a cell state, and no other layer does")
        directions, gates = self.directions, len(self.cell.gates)
        width = self.width if "projection" in inputs else self.units
        shapes = {
            "given": [self.steps, self.batch, directions * gates * self.units],
            "weights": [directions, gates, ceil_div(self.units, PANEL), width, PANEL],
            "first_hidden": [directions, self.batch, width],
            "first_cell": [directions, self.batch, self.units],
            "projection": [directions, 1, ceil_div(width, PANEL), self.units, PANEL],
            "candidate_bias": [directions, self.units],
            "peepholes": [directions, len(PEEPHOLES) * self.units],
            "lengths": [self.batch],
        }
        return [
            requirement
            for name, tensor in inputs.items()
            for requirement in require_shape(tensor, shapes[name], f"recurrence: {name}")
        ]

    @property
    def directions(self) -> int:
        return DIRECTIONS[self.direction]

    @property
    def terms(self) -> Size:
        """Of all its products."""
        matrices = len(self.cell.gates) + ("projection" in self.inputs)
        return self.steps * self.batch * (self.directions * matrices * self.units * self.width)

    @property
    def phases(self) -> list[Phase]:
        return self.cell.phases("projection" in self.inputs)

    @property
    def result_shapes(self) -> dict[str, Shape]:
        cell = {"cell": [self.directions, self.batch, self.units]} if self.cell.is_lstm else {}
        return {
            "output": [self.steps, self.batch, self.directions * self.width],
            "last_hidden": [self.directions, self.batch, self.width],
            **cell,
        }

    @property
    def scratch_shapes(self) -> dict[str, Shape]:
        """There are two hidden states, since a step reads all of one while it writes the next."""
        names = (name for phase in self.phases for name in phase.updates if name != "cell")
        shapes: dict[str, Shape] = dict.fromkeys(names, (self.directions, self.batch, self.units))
        return shapes | {"hidden": [2, self.directions, self.batch, self.width]}

    def size_of(self, state: str) -> int:
        return self.width if state == "hidden" else self.units

    def units_of(self, phase: Phase) -> int:
        return self.size_of(next(iter(phase.updates)))

    @property
    def carried(self) -> list[str]:
        """The states that go from step to step."""
        return ["hidden", "cell"] if self.cell.is_lstm else ["hidden"]


@dataclass(frozen=True)
class Step:
    """One sequence in one direction, after `count` steps."""

    layer: Layer
    memory: Memory
    direction: Expr
    row: Expr
    count: Size

    def state(self, name: str, unit: Size) -> Expr:
        return self.memory.load(name, *self._place(name, unit, self.count))

    def begin(self, name: str, unit: Expr) -> None:
        first = self.memory.load(f"first_{name}", self.direction, self.row, unit)
        self.memory.store(name, self._place(name, unit, 0), first)

    def end(self, unit: Expr) -> None:
        last = self.state("hidden", unit)
        self.memory.store("last_hidden", [self.direction, self.row, unit], last)

    def update(self, phase: Phase, unit: Expr, product: Callable[[int], Expr]) -> None:
        """`product(gate)` is this unit's, of the phase's source."""
        for name, formula in phase.updates.items():
            value = formula(_Unit(self, unit, product))
            if name in self.layer.carried:
                value = self._within_length(value, self.state(name, unit))
            place = self._place(name, unit, self.count + 1)
            self.memory.store(name, place, value)
            if name == "hidden":
                shown = self._within_length(self.memory.load(name, *place), like(0, value))
                column = self.direction * self.layer.width + unit
                self.memory.store("output", [self.time, self.row, column], shown)

    @property
    def time(self) -> Size:
        backwards = self.layer.steps - 1 - self.count
        if self.layer.direction == "bidirectional":
            return tirx.Select(self.direction.equal(0), as_index(self.count), as_index(backwards))
        return backwards if self.layer.direction == "reverse" else self.count

    def _within_length(self, value: Expr, otherwise: Expr) -> Expr:
        if "lengths" not in self.layer.inputs:
            return value
        length = as_index(self.memory.load("lengths", self.row))
        return tirx.Select(as_index(self.time) < length, value, otherwise)

    def _place(self, name: str, unit: Size, count: Size) -> Shape:
        place = [self.direction, self.row, unit]
        return [count % 2, *place] if name == "hidden" else place


@dataclass(frozen=True)
class _Unit:
    step: Step
    unit: Expr
    product: Callable[[int], Expr]

    def given(self, gate: int) -> Expr:
        step, layer = self.step, self.step.layer
        column = (step.direction * len(layer.cell.gates) + gate) * layer.units + self.unit
        return step.memory.load("given", step.time, step.row, column)

    def parameter(self, name: str, part: int = 0) -> Expr | None:
        step, layer = self.step, self.step.layer
        if name not in layer.inputs:
            return None
        return step.memory.load(name, step.direction, part * layer.units + self.unit)

    def state(self, name: str) -> Expr:
        return self.step.state(name, self.unit)


class _PlainLoops:
    """A `Memory` of an extern's buffers, and the statements that have been written over it."""

    def __init__(self, buffers: Mapping[str, tirx.Buffer]) -> None:
        self._buffers = dict(buffers)
        self.statements: list[tirx.Stmt] = []

    def allocate(self, name: str, shape: Shape, dtype: str) -> None:
        self._buffers[name] = tirx.decl_buffer(list(map(as_index, shape)), dtype, name, layout=None)
        self.statements.append(tirx.AllocBuffer(self._buffers[name]))

    def load(self, name: str, *at: Size) -> Expr:
        return tirx.BufferLoad(self._buffers[name], list(map(as_index, at)))

    def store(self, name: str, at: Shape, value: Expr) -> None:
        self.statements.append(
            tirx.BufferStore(self._buffers[name], value, list(map(as_index, at)))
        )

    @contextmanager
    def loop(self, extent: Size) -> Iterator[Expr]:
        index = tirx.Var("i", "int64")
        outer, self.statements = self.statements, []
        yield index
        body = self.statements[0] if len(self.statements) == 1 else tirx.SeqStmt(self.statements)
        self.statements = outer
        outer.append(tirx.For(index, as_index(0), as_index(extent), tirx.ForKind.SERIAL, body))


def _one_after_another(layer: Layer, buffers: Mapping[str, tirx.Buffer]) -> tirx.Stmt:
    """No formula can say it, since each step reads the one before it."""
    code = _PlainLoops(buffers)
    for name, shape in {**layer.scratch_shapes, "totals": [len(layer.cell.gates)]}.items():
        code.allocate(name, shape, layer.dtype)

    def run_phase(step: Step, phase: Phase) -> None:
        with code.loop(layer.units_of(phase)) as unit:
            for gate in phase.gates:
                code.store("totals", [gate], constant(0, layer.dtype))
                with code.loop(layer.size_of(phase.source)) as k:
                    at = step.direction, gate, unit // PANEL, k, unit % PANEL
                    term = step.state(phase.source, k) * code.load(phase.weights, *at)
                    code.store("totals", [gate], code.load("totals", gate) + term)
            step.update(phase, unit, lambda gate: code.load("totals", gate))

    with code.loop(layer.directions) as direction, code.loop(layer.batch) as row:
        for name in layer.carried:
            with code.loop(layer.size_of(name)) as unit:
                Step(layer, code, direction, row, 0).begin(name, unit)
        with code.loop(layer.steps) as count:
            for phase in layer.phases:
                run_phase(Step(layer, code, direction, row, count), phase)
        with code.loop(layer.width) as unit:
            Step(layer, code, direction, row, layer.steps).end(unit)
    return tirx.SeqStmt(code.statements)
