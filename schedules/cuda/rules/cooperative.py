"""Scatters, scans, compactions and greedy choices."""

from tvm import tirx

from schedules.cuda.gpu import Gpu
from schedules.cuda.launch import barrier, each, launch
from schedules.kernel.access import uses
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.ordered import Compaction, Greedy, landing, unsteered_shape
from schedules.patterns.reduction import Reduction
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, as_index, ceil_div, greatest, least, volume
from topi_ext.language.stage import Role, note, role_of
from topi_ext.tensor.movement import replaced

_ATOMICS = {
    ("sum", "float32"): "atomicAdd",
    ("sum", "float64"): "atomicAdd",
    ("sum", "int32"): "atomicAdd",
    ("max", "int32"): "atomicMax",
}


def scatter(nest: Nest, knobs: Knobs) -> bool:
    """With atomics, as in PyTorch, a sum's rounding may differ from run to run."""
    if role_of(nest.stage) != Role.SCATTER:
        return False
    code, reduction, gpu = nest.kernel.code, Reduction(nest), Gpu.of(nest.kernel.target)
    lines, extents = unsteered_shape(nest), reduction.sample.extents
    with each(code, [volume(nest.shape)], gpu.block) as (i,):
        reduction.reset([nest.memory], i, [0] * len(lines))
    atomic = _ATOMICS.get((str(note(nest.stage, "function")), dtype_of(nest.stage)))
    is_few = estimate(lines) < gpu.block * gpu.multiprocessors
    if not atomic or not knobs.choose("atomic", int(is_few), (0, 1)):
        with each(code, lines, gpu.block) as at, reduction.term_loops(at) as k:
            with landing(nest, at, k) as index:
                reduction.combine([nest.memory], nest.position(index), reduction.terms(index, k))
        return True
    indices = [*reduction.sample.at, *reduction.sample.k]
    even = {axis: n for axis, n in enumerate(extents) if not uses(as_index(n), indices)}
    with each(code, [*even.values(), *lines], gpu.block) as task:
        at = task[len(even) :]
        with reduction.term_loops(at, dict(zip(even, task))) as k, landing(nest, at, k) as index:
            term = code.variable(reduction.terms(index, k)[0]).value
            address = tirx.address_of(code.load(nest.memory, nest.position(index)))
            code.add(tirx.Evaluate(tirx.call_extern(dtype_of(term), atomic, address, term)))
    return True


def scan(nest: Nest, knobs: Knobs) -> bool:
    """A block a line: each thread totals a stretch, then walks it from the total before it."""
    if role_of(nest.stage) != Role.SCAN:
        return False
    code, reduction, axis = nest.kernel.code, Reduction(nest), int(note(nest.stage, "axis"))
    threads, length = Gpu.of(nest.kernel.target).block, nest.shape[axis]
    lines, stretch = replaced(nest.shape, axis, 1), ceil_div(length, threads)

    def walk(at: Shape, first: int, count: int, finishes: bool) -> None:
        with code.loop(count) as i:
            reduction.add_term(totals, 0, at, [first + i])
            if finishes:
                reduction.finish(totals, 0, replaced(at, axis, first + i))

    if isinstance(length, int) and length <= threads:
        with each(code, lines, threads) as at:
            totals = reduction.allocate(1)
            reduction.reset(totals, 0, at)
            walk(at, 0, length, finishes=True)
        return True
    with launch(code, lines, threads) as (at, thread):
        totals, shared = reduction.allocate(1), reduction.allocate(threads, "shared")
        own = thread * stretch, greatest(least(length - thread * stretch, stretch), 0)
        reduction.reset(totals, 0, at)
        walk(at, *own, finishes=False)
        code.store(shared[0], thread, reduction.result(totals, 0))
        barrier(code)
        reduction.reset(totals, 0, at)
        with code.loop(thread) as earlier:
            reduction.combine(totals, 0, [code.load(shared[0], earlier)])
        walk(at, *own, finishes=True)
    return True


def compaction(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.COMPACTION:
        return False
    with each(nest.kernel.code, [Compaction(nest).blocks], Gpu.of(nest.kernel.target).block) as at:
        Compaction(nest).write_block(*at)
    return True


def greedy(nest: Nest, knobs: Knobs) -> bool:
    """A block for each run. Its threads share the items after each survivor."""
    if role_of(nest.stage) != Role.GREEDY:
        return False
    code, runs, threads = nest.kernel.code, Greedy(nest), Gpu.of(nest.kernel.target).block
    with each(code, nest.shape, threads) as (i,):
        code.store(nest.memory, i, tirx.const(1, "int32"))
    with launch(code, nest.shape, threads) as ((first,), thread):
        with runs.survivors(first) as (survivor, end):
            with code.loop(ceil_div(end - survivor - 1, threads)) as step:
                other = survivor + 1 + step * threads + thread
                with code.when(other < end):
                    runs.strike(survivor, other)
            barrier(code)
    return True
