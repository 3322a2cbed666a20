"""Scatters, scans, compactions and greedy choices."""

from tvm import tirx

from schedules.cuda.gpu import Gpu
from schedules.cuda.launch import barrier, each, launch
from schedules.kernel.access import uses
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.compaction import Compaction
from schedules.patterns.greedy import Greedy
from schedules.patterns.scan import Scan
from schedules.patterns.scatter import Scatter
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, as_index, ceil_div, greatest, least, volume
from topi_ext.tensor.movement import replaced

_ATOMICS: dict[tuple[str | None, str], str] = {
    ("sum", "float32"): "atomicAdd",
    ("sum", "float64"): "atomicAdd",
    ("sum", "int32"): "atomicAdd",
    ("max", "int32"): "atomicMax",
}


def scatter(nest: Nest, knobs: Knobs) -> bool:
    """With atomics, as in PyTorch, a sum's rounding may differ from run to run."""
    if (pattern := Scatter.match(nest)) is None:
        return False
    code = nest.kernel.code
    gpu = Gpu.of(nest.kernel.target)
    lines = pattern.independent_shape
    extents = pattern.sample.extents
    with each(code, [volume(nest.shape)], gpu.block) as (i,):
        pattern.reset([nest.memory], i, [0] * len(lines))
    atomic = _ATOMICS.get((pattern.function, dtype_of(nest.stage)))
    is_few = estimate(lines) < gpu.block * gpu.multiprocessors
    if not atomic or not knobs.choose("atomic", int(is_few), (0, 1)):
        with each(code, lines, gpu.block) as at, pattern.term_loops(at) as k:
            with pattern.landing(at, k) as index:
                pattern.combine([nest.memory], nest.position(index), pattern.terms(index, k))
        return True
    indices = [*pattern.sample.at, *pattern.sample.k]
    even = {axis: n for axis, n in enumerate(extents) if not uses(as_index(n), indices)}
    with each(code, [*even.values(), *lines], gpu.block) as task:
        at = task[len(even) :]
        with pattern.term_loops(at, dict(zip(even, task))) as k, pattern.landing(at, k) as index:
            term = code.variable(pattern.terms(index, k)[0]).value
            address = tirx.address_of(code.load(nest.memory, nest.position(index)))
            code.add(tirx.Evaluate(tirx.call_extern(dtype_of(term), atomic, address, term)))
    return True


def scan(nest: Nest, knobs: Knobs) -> bool:
    """A block a line: each thread totals a stretch, then walks it from the total before it."""
    if (pattern := Scan.match(nest)) is None:
        return False
    code = nest.kernel.code
    threads = Gpu.of(nest.kernel.target).block
    axis = pattern.axis
    length = nest.shape[axis]
    lines = replaced(nest.shape, axis, 1)
    stretch = ceil_div(length, threads)

    def walk(at: Shape, first: Size, count: Size, finishes: bool) -> None:
        with code.loop(count) as i:
            pattern.add_term(totals, 0, at, [first + i])
            if finishes:
                pattern.finish(totals, 0, replaced(at, axis, first + i))

    if isinstance(length, int) and length <= threads:
        with each(code, lines, threads) as at:
            totals = pattern.allocate(1)
            pattern.reset(totals, 0, at)
            walk(at, 0, length, finishes=True)
        return True
    with launch(code, lines, threads) as (at, thread):
        totals = pattern.allocate(1)
        shared = pattern.allocate(threads, "shared")
        own = thread * stretch, greatest(least(length - thread * stretch, stretch), 0)
        pattern.reset(totals, 0, at)
        walk(at, *own, finishes=False)
        code.store(shared[0], thread, pattern.result(totals, 0))
        barrier(code)
        pattern.reset(totals, 0, at)
        with code.loop(thread) as earlier:
            pattern.combine(totals, 0, [code.load(shared[0], earlier)])
        walk(at, *own, finishes=True)
    return True


def compaction(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Compaction.match(nest)) is None:
        return False
    with each(nest.kernel.code, [pattern.tasks], Gpu.of(nest.kernel.target).block) as (task,):
        pattern.write_task(task)
    return True


def greedy(nest: Nest, knobs: Knobs) -> bool:
    """A block for each run. Its threads share the items after each survivor."""
    if (runs := Greedy.match(nest)) is None:
        return False
    code = nest.kernel.code
    threads = Gpu.of(nest.kernel.target).block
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
