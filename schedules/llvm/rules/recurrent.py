"""A recurrent layer: at each step, a panel of units has its products taken and is then updated.

Threads share out the directions and the sequences, and never wait for each other. Where those are
too few, they share out each step's panels instead. A sum has the same order either way.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import is_worth_threads, keep_rolled, share
from schedules.patterns.recurrence import Recurrence
from topi_ext.language.sizes import Size, ceil_div, least, simplified
from topi_ext.nn.cells import Phase
from topi_ext.nn.recurrent import PANEL, Layer
from topi_ext.scalars.arithmetic import add, constant, mul

_TILE_HEIGHTS = (6, 5, 4, 3, 2, 1)  # each takes the rows that are too few for the one before it
_BLOCK_ROWS = 48  # whose totals wait on the stack for their update
_SPARE_REGISTERS = 4  # for a tile's operands
_LEAST_SHARED_STEP = 100_000  # products: a shorter step takes less than handing it out
_UNROLL = 4


def in_panels(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Recurrence.match(nest)) is None:
        return False
    code = nest.kernel.code
    layer = pattern.layer
    cpu = Cpu.of(nest.kernel.target)
    parallel = is_worth_threads([layer.steps, layer.batch, _products(layer)], knobs)
    by_panels = parallel and knobs.choose("by_panels", int(_has_few_sequences(layer, cpu)), (0, 1))
    parts = 1 if by_panels or not parallel else ceil_div(cpu.cores, layer.directions)
    parts = least(layer.batch, parts) if parts > 1 else 1
    outer = tirx.ForKind.PARALLEL if parallel and not by_panels else tirx.ForKind.SERIAL
    inner = tirx.ForKind.PARALLEL if by_panels else tirx.ForKind.SERIAL
    with code.fused([layer.directions, parts], outer) as (direction, part):
        first = code.let(code.simplify(share(layer.batch, parts, part)))
        rows = simplified(code.let(code.simplify(share(layer.batch, parts, part + 1) - first)))
        _Sequences(pattern, cpu, direction, first, rows).run(inner)
    return True


def _products(layer: Layer) -> int:
    """Of one step of one sequence, which are as many as its weights."""
    return sum(
        len(phase.gates) * layer.units_of(phase) * layer.size_of(phase.source)
        for phase in layer.phases
    )


def _has_few_sequences(layer: Layer, cpu: Cpu) -> bool:
    """A thread with less than a tile's rows would mostly wait for the weights."""
    batch = estimate([layer.batch], unknown=1)
    tasks = layer.directions * max(batch // _TILE_HEIGHTS[0], 1)
    return tasks < cpu.cores and batch * _products(layer) >= _LEAST_SHARED_STEP


@dataclass(frozen=True)
class _Sequences:
    """`rows` of the batch from `first` on, in one direction."""

    pattern: Recurrence
    cpu: Cpu
    direction: Expr
    first: Expr
    rows: Size

    @property
    def code(self) -> Code:
        return self.pattern.kernel.code

    @property
    def lanes(self) -> int:
        return min(self.cpu.lanes(self.pattern.layer.dtype), PANEL)

    def run(self, over_panels: tirx.ForKind) -> None:
        code, pattern, layer = self.code, self.pattern, self.pattern.layer
        for name in layer.carried:
            with code.loops([self.rows, layer.size_of(name)]) as (row, unit):
                pattern.step(self.direction, self.first + row, 0).begin(name, unit)
        with code.loop(layer.steps) as count:
            for phase in layer.phases:
                panels = ceil_div(layer.units_of(phase), PANEL)
                with code.loop(panels, over_panels) as panel:
                    if over_panels == tirx.ForKind.SERIAL:
                        # To and fro, so that a step starts with the weights that are still cached.
                        turned = tirx.Select((count % 2).equal(0), panel, panels - 1 - panel)
                        panel = code.let(turned, panels)
                    self._run_panel(phase, count, panel)
        with code.loops([self.rows, layer.width]) as (row, unit):
            pattern.step(self.direction, self.first + row, layer.steps).end(unit)

    def _run_panel(self, phase: Phase, count: Expr, panel: Expr) -> None:
        code = self.code
        totals = code.allocate(_BLOCK_ROWS * len(phase.gates) * PANEL, self.pattern.layer.dtype)
        with code.loop(ceil_div(self.rows, _BLOCK_ROWS)) as block:
            first = code.let(code.simplify(self.first + block * _BLOCK_ROWS))
            rest = code.simplify(least(self.rows - block * _BLOCK_ROWS, _BLOCK_ROWS))
            rows = simplified(code.let(rest))
            done: Size = 0
            for height in _TILE_HEIGHTS:
                tiles = simplified(code.let((rows - done) // height))
                if not isinstance(tiles, int) or tiles:
                    self._multiply(phase, count, panel, totals, first, done, height, tiles)
                done = simplified(code.let(done + tiles * height))
            with code.loop(rows) as row:
                step = self.pattern.step(self.direction, first + row, count)
                for column in self._columns(self.pattern.layer.units_of(phase), panel):

                    def product(gate: int, column: Expr = column) -> Expr:
                        return code.load(totals, _slot(phase, row, gate) + column)

                    step.update(phase, panel * PANEL + column, product)

    def _columns(self, units: int, panel: Expr) -> Iterator[Expr]:
        """Each is the lane of an open vector: over a whole panel, and over a ragged last one."""
        whole, rest = divmod(units, PANEL)
        for width, is_such in ((PANEL * bool(whole), panel < whole), (rest, panel >= whole)):
            if width:
                with self.code.when(is_such), self.code.vector(width) as lane:
                    yield lane

    def _multiply(
        self,
        phase: Phase,
        count: Expr,
        panel: Expr,
        totals: tirx.Buffer,
        first: Expr,
        done: Size,
        height: int,
        tiles: Size,
    ) -> None:
        """`tiles` of `height` rows, after `done` of the block that starts at `first`."""
        code, pattern, layer = self.code, self.pattern, self.pattern.layer
        gates = self._gates_at_once(phase, height)
        depth = layer.size_of(phase.source)
        unroll = int(np.gcd(depth, _UNROLL))

        @contextmanager
        def registers() -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
            """The tile's shorter side goes inside, since its operands stay in registers."""
            shape = [height, gates, PANEL // self.lanes]
            is_wide = shape[1] * shape[2] > height
            with code.loops([*shape[1:], height] if is_wide else shape, max(shape)) as at:
                row, own, vector = (at[-1], *at[:-1]) if is_wide else at
                with code.vector(self.lanes) as lane:
                    column = vector * self.lanes + lane
                    gate = phase.gates.start + group * gates + own
                    slot = (row * gates + own) * PANEL + column
                    yield done + tile * height + row, gate, column, slot

        with code.loop(len(phase.gates) // gates) as group, code.loop(tiles) as tile:
            sums = code.allocate(height * gates * PANEL, layer.dtype)
            with registers() as (*_, slot):
                code.store(sums, slot, constant(0, layer.dtype))
            with code.loop(depth // unroll) as high:
                keep_rolled(code)
                with code.unrolled(unroll) as low, registers() as (row, gate, column, slot):
                    k = high * unroll + low
                    state = pattern.step(self.direction, first + row, count).state(phase.source, k)
                    weight = pattern.load(phase.weights, self.direction, gate, panel, k, column)
                    code.store(sums, slot, add(mul(state, weight), code.load(sums, slot)))
            with registers() as (row, gate, column, slot):
                code.store(totals, _slot(phase, row, gate) + column, code.load(sums, slot))

    def _gates_at_once(self, phase: Phase, height: int) -> int:
        room = (self.cpu.registers - _SPARE_REGISTERS) // (height * PANEL // self.lanes)
        return max(n for n in range(1, max(room, 1) + 1) if len(phase.gates) % n == 0)


def _slot(phase: Phase, row: Size, gate: Size) -> Size:
    """Where a row's totals for a gate start, among its block's."""
    return (row * len(phase.gates) + gate - phase.gates.start) * PANEL
