"""Scatters, scans, compactions and greedy choices. Each run gives the same bits."""

import math

from tvm import tirx

from schedules.kernel.access import uses
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import is_worth_threads, tasks
from schedules.patterns.ordered import Compaction, Greedy, landing, unsteered_shape
from schedules.patterns.reduction import Reduction
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import as_index, is_one, volume
from topi_ext.language.stage import Role, note, role_of
from topi_ext.tensor.movement import replaced


def scatter(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.SCATTER:
        return False
    code, reduction, steps = nest.kernel.code, Reduction(nest), unsteered_shape(nest)
    with tasks(code, [volume(nest.shape)], is_worth_threads(nest.shape, knobs.within("clear"))) as (
        i,
    ):
        reduction.reset([nest.memory], i, [0] * len(steps))
    width = _lanes_of_scatter(nest)
    steps = [*steps[:-1], steps[-1] // width] if width > 1 else steps
    with tasks(
        code, steps, is_worth_threads([*steps, width, *reduction.sample.extents], knobs)
    ) as at:
        first = [*at[:-1], at[-1] * width] if width > 1 else at
        with reduction.term_loops(first) as k, landing(nest, first, k) as index:
            with code.vector(width) as lane:
                own = [*index[:-1], index[-1] + lane] if width > 1 else index
                reduction.combine([nest.memory], nest.position(own), reduction.terms(own, k))
    return True


def _lanes_of_scatter(nest: Nest) -> int:
    """Neighbours along the last axis make a vector if they all go to the same place."""
    reduction, cpu, shape = Reduction(nest), Cpu.of(nest.kernel.target), unsteered_shape(nest)
    if not shape or not isinstance(shape[-1], int) or is_one(shape[-1]):
        return 1
    at, k, extents, _ = reduction.sample
    steering = [*reduction.destination(at, k)[:-1], *map(as_index, extents)]
    if dtype_of(nest.stage) == "bool" or any(uses(index, [at[-1]]) for index in steering):
        return 1
    lanes = cpu.lanes(dtype_of(nest.stage))
    return math.gcd(shape[-1], lanes * (8 if shape[-1] >= 8 * lanes * cpu.cores else 2))


def scan(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.SCAN:
        return False
    code, reduction, axis = nest.kernel.code, Reduction(nest), int(note(nest.stage, "axis"))
    with tasks(code, replaced(nest.shape, axis, 1), is_worth_threads(nest.shape, knobs)) as at:
        totals = reduction.allocate(1)
        reduction.reset(totals, 0, at)
        with code.loop(nest.shape[axis]) as i:
            reduction.add_term(totals, 0, at, [i])
            reduction.finish(totals, 0, replaced(at, axis, i))
    return True


def compaction(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.COMPACTION:
        return False
    blocks = Compaction(nest).blocks
    with tasks(nest.kernel.code, [blocks], is_worth_threads([blocks, 64], knobs)) as (block,):
        Compaction(nest).write_block(block)
    return True


def greedy(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.GREEDY:
        return False
    code, runs, (count,) = nest.kernel.code, Greedy(nest), nest.shape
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
