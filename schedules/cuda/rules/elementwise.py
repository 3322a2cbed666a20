"""Stages with no reduction, and the last rule, which takes anything."""

from schedules.cuda.gpu import WARP, Gpu
from schedules.cuda.launch import barrier, launch
from schedules.kernel.access import is_contiguous
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.reduction import Reduction
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, ceil_div, is_one, unravel, volume
from topi_ext.tensor.movement import replaced

_ITEMS = (1, 2, 4, 8)  # for each thread
_LEAST_BLOCKS_PER_PLANE = 8  # so that the idle threads of a plane's last block are few
_BUSY_BLOCKS = 16  # on each multiprocessor: from here on, threads can take several items


def in_squares(nest: Nest, knobs: Knobs) -> bool:
    """A transposition, through shared memory, so that both its reads and its writes coalesce."""
    kernel = nest.kernel
    code = nest.kernel.code
    shape = nest.shape
    gpu = Gpu.of(nest.kernel.target)
    varying = [axis for axis, size in enumerate(shape) if not is_one(size)]
    wide = [axis for axis in varying if estimate([shape[axis]]) >= WARP // 2]
    fits = WARP * (WARP + 1) * nest.itemsize <= gpu.shared_bytes
    if nest.is_reduction or len(wide) < 2 or wide[-1] != varying[-1] or not fits:
        return False
    at = [code.index(size) for size in shape]
    value = kernel.value(nest.stage, at)
    written = wide[-1]
    read = next((axis for axis in wide[:-1] if is_contiguous(value, at[axis])), None)
    if read is None or is_contiguous(value, at[written]):
        return False
    warps = knobs.choose("warps", gpu.block // WARP, (n for n in _ITEMS if n * WARP <= gpu.block))
    blocks = [ceil_div(n, WARP) if axis in (read, written) else n for axis, n in enumerate(shape)]
    with launch(code, blocks, warps * WARP) as (block, thread):
        square = code.allocate(WARP * (WARP + 1), dtype_of(nest.stage), "shared")
        for is_reading in (True, False):
            with code.unrolled(WARP // warps) as step:
                lane = thread % WARP
                line = step * warps + thread // WARP
                down, across = (lane, line) if is_reading else (line, lane)
                at = replaced(block, read, block[read] * WARP + down)
                at = replaced(at, written, block[written] * WARP + across)
                slot = across * (WARP + 1) + down  # the spare column keeps the banks apart
                with code.when(at[read] < shape[read]), code.when(at[written] < shape[written]):
                    if is_reading:
                        code.store(square, slot, kernel.value(nest.stage, at))
                    else:
                        nest.store(at, code.load(square, slot))
            if is_reading:
                barrier(code)
    return True


def in_planes(nest: Nest, knobs: Knobs) -> bool:
    """A block stays within one plane, as of im2col, so that a thread works out few indices."""
    shape = nest.shape
    block = Gpu.of(nest.kernel.target).block
    sizes = {axis: estimate(shape[axis:]) for axis in range(1, len(shape))}
    first = max(
        (axis for axis in sizes if sizes[axis] >= _LEAST_BLOCKS_PER_PLANE * block), default=None
    )
    if nest.is_reduction or first is None:
        return False
    _write_elements(nest, knobs, shape[:first], shape[first:])
    return True


def one_by_one(nest: Nest, knobs: Knobs) -> bool:
    _write_elements(nest, knobs, [], nest.shape)
    return True


def _write_elements(nest: Nest, knobs: Knobs, outer: Shape, inner: Shape) -> None:
    """Each thread takes a few elements, a block apart, so that several loads are in flight."""
    code = nest.kernel.code
    gpu = Gpu.of(nest.kernel.target)
    count = volume(inner)
    is_large = estimate(nest.shape) >= _BUSY_BLOCKS * gpu.block * gpu.multiprocessors
    items = knobs.choose("items", 4 if is_large and not nest.is_reduction else 1, _ITEMS)
    blocks = [*outer, ceil_div(count, items * gpu.block)]
    with launch(code, blocks, gpu.block) as ((*plane, chunk), thread), code.unrolled(items) as item:
        position = (chunk * items + item) * gpu.block + thread
        with code.when(position < count):
            at = [*plane, *unravel(position, inner)]
            if nest.is_reduction:
                Reduction(nest).write_serial(at)
            else:
                nest.store(at, nest.kernel.value(nest.stage, at))
