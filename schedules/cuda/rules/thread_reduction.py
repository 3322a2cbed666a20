"""Reductions that are no matrix product: depthwise convolution, pooling, RoI Align, softmax."""

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr

from schedules.cuda.gpu import WARP, Gpu
from schedules.cuda.launch import barrier, launch
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.reduction import Reduction
from topi_ext.language.sizes import Shape, ceil_div, least, unravel, volume
from topi_ext.tensor.movement import replaced

_FEW_TERMS = 64  # a thread sums these alone
_MOST_UNROLLED = 4  # so that the loads of a short loop are all in flight at once
_THREADS_PER_RESULT = (2, 4, 8, 16, 32, 64, 128, 256)
_UNKNOWN_TERMS = 64 * _FEW_TERMS  # a symbolic number of them is taken to be many
_LEAST_TERMS_PER_THREAD = 4  # with fewer, combining the threads' totals takes most of the time
_LEAST_RESULTS_PER_BLOCK = 8  # where neighbouring results are read together: a 32-byte sector
_BUSY_WARPS = 16  # on each multiprocessor, to hide the latency of loads


def across_threads(nest: Nest, knobs: Knobs) -> bool:
    """Many terms: several threads share each result, and combine through shared memory."""
    reduction = Reduction(nest)
    gpu = Gpu.of(nest.kernel.target)
    if not nest.is_reduction or not reduction.is_plain or reduction.is_data_dependent():
        return False
    if not reduction.is_even_along(range(nest.stage.ndim)):
        return False
    extents = reduction.sample.extents
    inner = reduction.term_axis()
    is_along = inner is not None and estimate([extents[inner]]) >= WARP // 2
    terms = estimate(extents) if all(isinstance(n, int) for n in extents) else _UNKNOWN_TERMS
    fills_gpu = estimate(nest.shape) >= 2 * gpu.block * gpu.multiprocessors
    if not is_along and (terms <= _FEW_TERMS or fills_gpu):
        return False
    # Neighbouring threads read neighbouring elements: terms if they can, and else results.
    may_take_block = is_along or estimate(nest.shape) < WARP
    widest = gpu.block if may_take_block else max(gpu.block // _LEAST_RESULTS_PER_BLOCK, 2)
    choices = [n for n in _THREADS_PER_RESULT if n <= widest]
    useful = max(terms // _LEAST_TERMS_PER_THREAD, WARP // 2)
    threads_per_result = knobs.choose("team", max(n for n in choices if n <= useful), choices)
    _write_shared_results(nest, threads_per_result, is_along)
    return True


def _write_shared_results(nest: Nest, threads_per_result: int, is_along: bool) -> None:
    """`is_along`: whether the threads that share a result are neighbours."""
    code = nest.kernel.code
    reduction = Reduction(nest)
    threads = Gpu.of(nest.kernel.target).block
    extents = reduction.sample.extents
    results = volume(nest.shape)
    results_per_block = threads // threads_per_result
    count = volume(extents)
    with launch(code, [ceil_div(results, results_per_block)], threads) as ((block,), thread):
        if is_along:
            place, member = thread // threads_per_result, thread % threads_per_result
        else:
            place, member = thread % results_per_block, thread // results_per_block
        apart = 1 if is_along else results_per_block
        result = block * results_per_block + place
        at = unravel(least(result, results - 1), nest.shape)  # spare threads must reach barriers
        own = reduction.allocate(1)
        shared = reduction.allocate(threads, "shared")
        reduction.reset(own, 0, at)
        steps = ceil_div(count, threads_per_result)
        with reduction.summing(own, lambda: code.unrolled(1), [steps]) as own_terms:
            with own_terms.loop(steps) as step:
                term = step * threads_per_result + member
                with code.when(term < count):
                    reduction.add_term(own, 0, at, unravel(term, extents))
        code.store(shared[0], thread, reduction.result(own, 0))
        for half in (threads_per_result >> n for n in range(1, threads_per_result.bit_length())):
            barrier(code)
            with code.when(member < half):
                reduction.combine(shared, thread, [code.load(shared[0], thread + half * apart)])
        with code.when(tirx.all(member < 1, result < results)):
            reduction.finish(shared, thread, at)


def by_warps(nest: Nest, knobs: Knobs) -> bool:
    """A warp takes the channels of one pixel, and each thread a few, which share their indices."""
    code = nest.kernel.code
    shape = nest.shape
    gpu = Gpu.of(nest.kernel.target)
    axis = Reduction(nest).lane_axis() if nest.is_reduction else None
    if axis is None or shape[axis] < WARP // 2:
        return False
    counts = [n for n in (1, 2, 4, 8) if n == 1 or shape[axis] % (n * WARP) == 0]
    least_warps = _BUSY_WARPS * gpu.multiprocessors
    busy = [n for n in counts if n == 1 or estimate(shape) // (n * WARP) >= least_warps]
    plane = nest.axes_inside(axis)
    cells = volume(shape[a] for a in plane)
    room = gpu.shared_bytes * 2 // 3  # so that a multiprocessor still holds several blocks

    def is_staged(items: int) -> bool:
        return (
            bool(plane)
            and isinstance(cells, int)
            and (items * WARP * (cells | 1) * nest.itemsize <= room)
        )

    default = max(n for n in busy if n <= 4 and is_staged(n) == is_staged(1))
    items = knobs.choose("items", default, counts)
    warps = gpu.block // WARP
    width = items * WARP
    steps = replaced(shape, axis, ceil_div(shape[axis], width))
    if is_staged(items):
        _write_planes(
            nest, [1 if a in plane else n for a, n in enumerate(steps)], axis, items, plane
        )
        return True
    with launch(code, [ceil_div(volume(steps), warps)], gpu.block) as ((block,), thread):
        task = block * warps + thread // WARP
        with code.when(task < volume(steps)):
            at = unravel(task, steps)
            first = replaced(at, axis, at[axis] * width + thread % WARP)
            _write_items(nest, first, axis, items, lambda at, _, total: nest.store(at, total))
    return True


def _write_items(
    nest: Nest, first: Shape, axis: int, items: int, store: Callable[[Shape, Expr, Expr], None]
) -> None:
    """`store(index, item, result)` for `items` results along `axis`, a warp apart."""
    code = nest.kernel.code
    reduction = Reduction(nest)
    with code.when(first[axis] < nest.shape[axis]):  # with several items, all or none exist
        reduction.side_by_side(first, axis, items, code.unrolled, store, WARP, _MOST_UNROLLED)


def _write_planes(nest: Nest, blocks: Shape, axis: int, items: int, axes: list[int]) -> None:
    """Where each channel is a small plane of the output, a block gathers some, then writes them."""
    code = nest.kernel.code
    threads = Gpu.of(nest.kernel.target).block
    sizes = [nest.shape[a] for a in axes]
    cells = volume(sizes)
    warps = threads // WARP
    width = items * WARP
    pitch = cells | 1  # odd, so that the channels fall in different banks
    with launch(code, blocks, threads) as (block, thread):
        planes = code.allocate(width * pitch, str(nest.memory.dtype), "shared")
        first = replaced(block, axis, block[axis] * width)
        lane = thread % WARP
        with code.loop(ceil_div(cells, warps)) as step:
            cell = step * warps + thread // WARP

            def keep(at: Shape, item: Expr, total: Expr) -> None:
                code.store(planes, (item * WARP + lane) * pitch + cell, nest.epilogue(at, total))

            within = dict(zip(axes, unravel(cell, sizes), strict=True)) | {axis: first[axis] + lane}
            with code.when(cell < cells):
                _write_items(
                    nest, [within.get(a, i) for a, i in enumerate(first)], axis, items, keep
                )
        barrier(code)
        with code.loop(ceil_div(width * cells, threads)) as step:
            offset = step * threads + thread
            with code.when(offset < least(nest.shape[axis] - first[axis], width) * cells):
                value = code.load(planes, offset // cells * pitch + offset % cells)
                code.store(nest.memory, nest.position(first) + offset, value)
