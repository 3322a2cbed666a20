"""The last rules, which take anything: threads over the outer axes, vectors along the innermost."""

import itertools

from tvm import tirx
from tvm.ir import Expr, TensorLoad

from schedules.kernel.access import breakpoints, strides, uses
from schedules.kernel.code import nodes_in
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import (
    is_long_formula,
    is_worth_threads,
    tasks,
    vector_start,
    vector_width,
)
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, ceil_div, is_one, least

_CHUNK = 4096  # elements of a long row in one task
_LONGEST_UNROLLED_ROW = 48
_MOST_COLOURS = 4
_ENOUGH_ROWS = 16  # to share among the threads whole


def in_vectors(nest: Nest, knobs: Knobs) -> bool:
    """For a static innermost axis. Where branches flip along it, each stretch gets its own loop."""
    kernel = nest.kernel
    code = nest.kernel.code
    outer, extent = _split_innermost(nest.shape)
    if nest.is_reduction or not isinstance(extent, int) or extent == 1:
        return False
    *at, lane = (code.index(size) for size in [*outer, extent])
    value = kernel.value(nest.stage, _index(nest, at, lane))
    points = breakpoints(value, lane)
    steps = set(strides(value, lane))
    if points is None or (steps - {0} and 1 not in steps):
        return False
    if extent <= _MOST_COLOURS and steps - {0, 1}:
        return False  # planes become pixels, and LLVM's vectors run along the row
    lanes = Cpu.of(kernel.target).lanes(dtype_of(nest.stage))
    widest = lanes * knobs.choose("vectors", 4 if is_long_formula(value) else 2, (1, 2, 4))
    parallel = is_worth_threads(nest.shape, knobs)

    def write_vector(at: Shape, step: Expr, low: int, high: int, width: int) -> None:
        start = low + vector_start(code, step, width, high - low)
        with code.vector(width) as lane:
            _write_element(nest, _index(nest, at, start + lane))

    edges = [0, *(point for point in points if 0 < point < extent), extent]
    stretches = [(a, b, vector_width(b - a, widest, lanes)) for a, b in itertools.pairwise(edges)]
    # A step in a fused loop divides to find its place, which narrow stores are too short to hide.
    has_narrow_rows = nest.itemsize < 4 and estimate(outer) >= _ENOUGH_ROWS
    if len(stretches) == 1 and not has_narrow_rows:
        with tasks(code, [*outer, ceil_div(extent, stretches[0][2])], parallel) as (*at, step):
            write_vector(at, step, *stretches[0])
        return True
    with tasks(code, outer, parallel) as at:
        for low, high, width in stretches:
            with code.loop(ceil_div(high - low, width)) as step:
                write_vector(at, step, low, high, width)
    return True


def in_rows(nest: Nest, knobs: Knobs) -> bool:
    """A plain innermost loop, which LLVM vectorises where it can, with masks and a tail."""
    if nest.is_reduction:
        return False
    code = nest.kernel.code
    outer, extent = _split_innermost(nest.shape)
    if _divides_short_row(nest):
        with (
            tasks(code, outer, is_worth_threads(nest.shape, knobs)) as at,
            code.unrolled(extent) as i,
        ):
            _write_element(nest, _index(nest, at, i))
        return True
    is_long = extent > _CHUNK if isinstance(extent, int) else all(map(is_one, outer))
    chunks = ceil_div(extent, _CHUNK) if is_long else 1
    with tasks(code, [*outer, chunks], is_worth_threads(nest.shape, knobs)) as (*at, chunk):
        with code.loop(least(extent - chunk * _CHUNK, _CHUNK) if is_long else extent) as i:
            _write_element(nest, _index(nest, at, chunk * _CHUNK + i))
    return True


def _divides_short_row(nest: Nest) -> bool:
    """As where pixels fold into channels. Unrolled, each element knows its place."""
    outer, extent = _split_innermost(nest.shape)
    if not isinstance(extent, int) or not 1 < extent <= _LONGEST_UNROLLED_ROW:
        return False
    *at, i = (nest.kernel.code.index(size) for size in [*outer, extent])
    value = nest.kernel.value(nest.stage, _index(nest, at, i))
    is_copy = len(nodes_in(value, TensorLoad)) == 1
    return is_copy and any(
        uses(part, [i]) for part in nodes_in(value, (tirx.FloorDiv, tirx.FloorMod))
    )


def _split_innermost(shape: Shape) -> tuple[Shape, Size]:
    axis = max((axis for axis, size in enumerate(shape) if not is_one(size)), default=None)
    return ([], 1) if axis is None else (shape[:axis], shape[axis])


def _index(nest: Nest, outer: Shape, inner: Size) -> Shape:
    rank = nest.stage.ndim
    return [*outer, inner, *[0] * rank][:rank]


def _write_element(nest: Nest, at: Shape) -> None:
    nest.store(at, nest.kernel.value(nest.stage, at))
