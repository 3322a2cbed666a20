"""A recurrent layer in one launch: a block for each sequence and direction, a thread for a unit."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm.ir import Expr

from schedules.cuda.gpu import WARP, Gpu
from schedules.cuda.launch import barrier, launch
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.recurrence import Recurrence
from topi_ext.language.sizes import ceil_div
from topi_ext.nn.cells import Phase
from topi_ext.nn.recurrent import PANEL, Step
from topi_ext.scalars.arithmetic import constant


def in_blocks(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Recurrence.match(nest)) is None:
        return False
    code = nest.kernel.code
    layer = pattern.layer
    threads = min(Gpu.of(nest.kernel.target).block, max(ceil_div(layer.units, WARP), 1) * WARP)

    @contextmanager
    def shared_out(units: int) -> Iterator[Expr]:
        with code.loop(ceil_div(units, threads)) as turn:
            with code.when(turn * threads + thread < units):
                yield turn * threads + thread
        barrier(code)

    with launch(code, [layer.directions, layer.batch], threads) as ((direction, row), thread):
        for name in layer.carried:
            with shared_out(layer.size_of(name)) as unit:
                pattern.step(direction, row, 0).begin(name, unit)
        with code.loop(layer.steps) as count:
            for phase in layer.phases:
                with shared_out(layer.units_of(phase)) as unit:
                    _run_phase(pattern, pattern.step(direction, row, count), phase, unit)
        with shared_out(layer.width) as unit:
            pattern.step(direction, row, layer.steps).end(unit)
    return True


def _run_phase(pattern: Recurrence, step: Step, phase: Phase, unit: Expr) -> None:
    code = pattern.kernel.code
    totals = {gate: code.variable(constant(0, pattern.layer.dtype)) for gate in phase.gates}
    with code.loop(pattern.layer.size_of(phase.source)) as k:
        state = code.named(step.state(phase.source, k))
        for gate, total in totals.items():
            at = step.direction, gate, unit // PANEL, k, unit % PANEL
            total.set(state * pattern.load(phase.weights, *at) + total.value)
    step.update(phase, unit, lambda gate: totals[gate].value)
