"""Scatters, scans, compactions and greedy choices. Each run gives the same bits."""

import math

from tvm import tirx

from schedules.kernel.access import uses
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import is_worth_threads, tasks
from schedules.patterns.compaction import Compaction
from schedules.patterns.greedy import Greedy
from schedules.patterns.scan import Scan
from schedules.patterns.scatter import Scatter
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import as_index, is_one, volume
from topi_ext.tensor.movement import replaced

_STEPS_A_BLOCK = 64  # of a mask, on average: those in which no element holds are skipped


def scatter(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Scatter.match(nest)) is None:
        return False
    code = nest.kernel.code
    clears_in_parallel = is_worth_threads(nest.shape, knobs.within("clear"))
    with tasks(code, [volume(nest.shape)], clears_in_parallel) as (i,):
        pattern.reset([nest.memory], i, [0] * nest.stage.ndim)
    width = _lanes_of(pattern)
    steps = pattern.independent_shape
    steps = [*steps[:-1], steps[-1] // width] if width > 1 else steps
    parallel = is_worth_threads([*steps, width, *pattern.sample.extents], knobs)
    with tasks(code, steps, parallel) as at:
        first = [*at[:-1], at[-1] * width] if width > 1 else at
        with pattern.term_loops(first) as k, pattern.landing(first, k) as index:
            with code.vector(width) as lane:
                own = [*index[:-1], index[-1] + lane] if width > 1 else index
                pattern.combine([nest.memory], nest.position(own), pattern.terms(own, k))
    return True


def _lanes_of(pattern: Scatter) -> int:
    """Neighbours along the last axis make a vector if they all go to the same place."""
    shape = pattern.independent_shape
    if not shape or not isinstance(shape[-1], int) or is_one(shape[-1]):
        return 1
    at, k, extents, _ = pattern.sample
    dtype = dtype_of(pattern.nest.stage)
    shared = [*pattern.destination(at, k)[:-1], *map(as_index, extents)]
    if dtype == "bool" or any(uses(index, [at[-1]]) for index in shared):
        return 1
    cpu = Cpu.of(pattern.nest.kernel.target)
    # Wide steps work out each place less often, but must leave a step for every core.
    widest = 8 * cpu.lanes(dtype)
    usual = 2 * cpu.lanes(dtype)
    return math.gcd(shape[-1], widest if shape[-1] >= widest * cpu.cores else usual)


def scan(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Scan.match(nest)) is None:
        return False
    code = nest.kernel.code
    lines = replaced(nest.shape, pattern.axis, 1)
    with tasks(code, lines, is_worth_threads(nest.shape, knobs)) as at:
        totals = pattern.allocate(1)
        pattern.reset(totals, 0, at)
        with code.loop(nest.shape[pattern.axis]) as i:
            pattern.add_term(totals, 0, at, [i])
            pattern.finish(totals, 0, replaced(at, pattern.axis, i))
    return True


def compaction(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Compaction.match(nest)) is None:
        return False
    parallel = is_worth_threads([pattern.blocks, _STEPS_A_BLOCK], knobs)
    with tasks(nest.kernel.code, [pattern.tasks], parallel) as (task,):
        pattern.write_task(task)
    return True


def greedy(nest: Nest, knobs: Knobs) -> bool:
    if (runs := Greedy.match(nest)) is None:
        return False
    code = nest.kernel.code
    (count,) = nest.shape
    lanes = Cpu.of(nest.kernel.target).lanes("float32")
    with code.loop(count) as i:
        code.store(nest.memory, i, tirx.const(1, "int32"))
    with tasks(code, [count], is_worth_threads([count, count], knobs)) as (first,):
        with runs.survivors(first) as (survivor, end):
            rest = code.let(end - survivor - 1)
            with code.loop(rest // lanes) as step, code.vector(lanes) as lane:
                runs.strike(survivor, survivor + 1 + step * lanes + lane)
            with code.loop(rest % lanes) as i:
                runs.strike(survivor, end - 1 - i)
    return True
