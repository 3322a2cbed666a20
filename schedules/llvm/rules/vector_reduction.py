"""Reductions that are no matrix product: pooling, depthwise convolution, RoI Align, sums."""

from tvm.ir import Expr

from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import is_worth_threads, tasks, vector_start, vector_width
from schedules.llvm.prefetch import fetch
from schedules.llvm.rules.transpose import square_side, transpose_square
from schedules.patterns.reduction import Reduction
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, ceil_div, ravel, volume
from topi_ext.tensor.movement import replaced

_LARGEST_PLANE = 1024  # elements: the planes of a few vectors of channels are gathered on the stack


def across_results(nest: Nest, knobs: Knobs) -> bool:
    """Neighbouring results in the lanes of a few registers, as with channels-last images."""
    code = nest.kernel.code
    shape = nest.shape
    reduction = Reduction(nest)
    axis = reduction.lane_axis() if nest.is_reduction else None
    if axis is None:
        return False
    lanes = Cpu.of(nest.kernel.target).lanes(dtype_of(nest.stage))
    width = vector_width(shape[axis], lanes * knobs.choose("vectors", 8, (1, 2, 4, 8)), lanes)
    plane = _plane_axes(nest, axis, width)
    steps = [1 if a in plane else size for a, size in enumerate(shape)]
    steps[axis] = ceil_div(shape[axis], width)
    # Reads that depend on data come back to any pixel, so a slice of channels should stay cached.
    slices = (
        steps[axis] if knobs.choose("sliced", int(reduction.is_data_dependent()), (0, 1)) else 1
    )
    steps[axis] //= slices
    parallel = is_worth_threads([*shape, *reduction.sample.extents], knobs)
    with tasks(code, [slices, *steps], parallel) as (part, *task):
        first = replaced(task, axis, vector_start(code, part + task[axis], width, shape[axis]))
        if plane:
            _write_planes(nest, first, axis, width, plane)
        else:
            reduction.side_by_side(
                first, axis, width, code.vector, lambda at, _, total: nest.store(at, total)
            )
    return True


def _plane_axes(nest: Nest, axis: int, width: int) -> list[int]:
    """The axes that the output has inside `axis`, if they make a small plane, as RoI bins do."""
    dtype = str(nest.memory.dtype)
    inner = nest.axes_inside(axis)
    size = volume(nest.shape[a] for a in inner)
    side = square_side(Cpu.of(nest.kernel.target), dtype)
    fits = isinstance(size, int) and side <= size <= _LARGEST_PLANE and width >= side
    return inner if fits and dtype != "bool" else []


def _write_planes(nest: Nest, first: Shape, axis: int, width: int, axes: list[int]) -> None:
    """Gather `width` whole planes and transpose them: storing lane by lane takes twice as long."""
    code = nest.kernel.code
    dtype = str(nest.memory.dtype)
    sizes = [nest.shape[a] for a in axes]
    size = volume(sizes)
    side = square_side(Cpu.of(nest.kernel.target), dtype)
    planes = code.allocate(size * width, dtype)
    start = code.let(nest.position(first))
    with code.loops(sizes) as within:
        offset = ravel(within, sizes) * width

        def keep(at: Shape, lane: Expr, total: Expr) -> None:
            code.store(planes, offset + lane, nest.epilogue(at, total))

        fetch(code, nest.memory, start + offset, width)
        index = [within[axes.index(a)] if a in axes else i for a, i in enumerate(first)]
        Reduction(nest).side_by_side(index, axis, width, code.vector, keep)
    with code.loops([width // side, ceil_div(size, side)]) as (band, step):
        cell = vector_start(code, step, side, size)
        top = band * side
        transpose_square(
            code,
            side,
            dtype,
            lambda i, lane: code.load(planes, (cell + i) * width + top + lane),
            lambda i, lane, v: code.store(nest.memory, start + (top + i) * size + cell + lane, v),
        )


def along_terms(nest: Nest, knobs: Knobs) -> bool:
    """Neighbouring terms in the lanes, which are combined at the end, as in a sum over a row."""
    code = nest.kernel.code
    reduction = Reduction(nest)
    axis = reduction.term_axis() if nest.is_reduction else None
    if axis is None:
        return False
    lanes = Cpu.of(nest.kernel.target).lanes(dtype_of(nest.stage))
    extents = reduction.sample.extents
    vectors = extents[axis] // lanes if isinstance(extents[axis], int) else 4
    if vectors == 0:
        return False
    width = lanes * knobs.choose("vectors", 4 if vectors >= 8 else 1, (1, 2, 4))
    with tasks(code, nest.shape, is_worth_threads([*nest.shape, *extents], knobs)) as at:
        totals = reduction.allocate(width)
        extent = reduction.extents(at)[axis]
        with code.vector(width) as lane:
            reduction.reset(totals, lane, at)
        steps = replaced(reduction.extents(at), axis, extent // width)
        with reduction.summing(totals, lambda: code.vector(width), steps) as terms:
            with terms.loops(steps) as k, code.vector(width) as lane:
                reduction.add_term(totals, lane, at, replaced(k, axis, k[axis] * width + lane))
        for half in (width >> n for n in range(1, width.bit_length())):
            with code.vector(half) as lane:
                reduction.combine(totals, lane, [code.load(totals[0], half + lane)])
        # In a total of its own, the rest is not rounded term by term to the vectors' larger one.
        rest = reduction.allocate(1)
        steps = replaced(steps, axis, extent % width)
        reduction.reset(rest, 0, at)
        with reduction.summing(rest, lambda: code.unrolled(1), steps) as terms:
            with terms.loops(steps) as k:
                last = replaced(k, axis, extent // width * width + k[axis])
                reduction.add_term(rest, 0, at, last)
        reduction.combine(totals, 0, [code.load(rest[0], 0)])
        reduction.finish(totals, 0, at)
    return True


def term_by_term(nest: Nest, knobs: Knobs) -> bool:
    if not nest.is_reduction:
        return False
    code = nest.kernel.code
    reduction = Reduction(nest)
    extents = reduction.sample.extents
    with tasks(code, nest.shape, is_worth_threads([*nest.shape, *extents], knobs)) as at:
        reduction.write_serial(at)
    return True
