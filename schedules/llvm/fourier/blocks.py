"""Fourier transforms, a block of lines at a time, which stays in the cache through its passes."""

import numpy as np
from tvm import tirx

from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.cpu import CACHE_LINE, Cpu
from schedules.llvm.fourier.copying import Block, Copier, Destination, End, Source
from schedules.llvm.fourier.long_lines import LEAST_LENGTH, InFourSteps
from schedules.llvm.fourier.vector_lines import VectorLines
from schedules.llvm.loops import is_worth_threads
from schedules.patterns.fourier.algorithm import Algorithm
from schedules.patterns.fourier.lines import Lines
from schedules.patterns.fourier.plan import longest_length
from schedules.patterns.fourier.transform import Transform
from topi_ext.language.sizes import Shape, Size, ceil_div, greatest, least, unravel, volume
from topi_ext.tensor.movement import replaced

_STEPS_A_NUMBER = 4  # a transform takes about as long as this many elementwise kernels
_LEAST_SHARED_LINE = 1 << 17  # a shorter one is better off in the cache of one core
_LEVEL1_BYTES = 32 * 1024


def in_blocks(nest: Nest, knobs: Knobs) -> bool:
    if (transform := Transform.match(nest)) is None:
        return False
    code = nest.kernel.code
    cpu = Cpu.of(nest.kernel.target)
    lanes = cpu.lanes(transform.dtype)
    source, destination = Source(transform), Destination(transform)
    lane_axis = _lane_axis(transform, [source, destination], lanes)
    width = knobs.choose("lines", _width(transform, lane_axis, cpu), (1, lanes, 2 * lanes))

    is_long = estimate([transform.length]) >= _LEAST_SHARED_LINE
    is_few = width == 1 and estimate(transform.lines) < cpu.cores
    shares_lines = bool(
        knobs.choose("share_lines", int(is_long and is_few), (0, 1) if width == 1 else (0,))
    )
    passes = _for_a_long_line(transform, shares_lines, knobs) if width == 1 else None
    algorithm = Algorithm(transform, passes)

    def new_lines(count: int, is_shared: bool) -> VectorLines:
        return VectorLines(code, transform.dtype, count, algorithm.capacity, lanes, is_shared)

    shape = transform.lines
    along = None if width == 1 else lane_axis
    if along is None:
        grid = [ceil_div(volume(shape), width)]
    else:
        grid = replaced(shape, along, ceil_div(shape[along], width))
    parallel = not shares_lines and is_worth_threads([*nest.shape, _STEPS_A_NUMBER], knobs)
    kind = tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL
    algorithm.prepare(new_lines(1, shares_lines))
    with code.fused(grid, kind) as task:
        block = _block(new_lines(width, shares_lines), shape, along, task)
        Copier(source, block).write()
        algorithm.transform(block.lines)
        Copier(destination, block).write()
    return True


def _for_a_long_line(transform: Transform, is_shared: bool, knobs: Knobs) -> InFourSteps | None:
    if not isinstance(transform.points, int):
        return None
    length = longest_length(transform.points)
    if length < LEAST_LENGTH or not knobs.choose("four_steps", 1, (0, 1)):
        return None
    return InFourSteps(transform.nest.kernel, length, transform.dtype, is_shared)


def _lane_axis(transform: Transform, ends: list[End], lanes: int) -> int | None:
    """The axis along which neighbouring lines make a vector in memory, if there is one."""
    long = [axis for axis, size in enumerate(transform.lines) if estimate([size]) >= lanes]
    return next((a for end in ends for a in long[::-1] if end.stride(a) in (1, end.parts)), None)


def _width(transform: Transform, lane_axis: int | None, cpu: Cpu) -> int:
    """The lines in a block: one if they are few or long, and a cache line's worth if they fit."""
    lanes = cpu.lanes(transform.dtype)
    itemsize = np.dtype(transform.dtype).itemsize
    is_real = transform.takes_real or transform.gives_real
    length = estimate([transform.length])
    points = length // 2 if is_real and length % 2 == 0 else length
    line_bytes = estimate([Lines.size(1, longest_length(points))]) * itemsize
    if lane_axis is None:
        is_lone = 2 * estimate(transform.lines) < lanes or lanes * line_bytes > cpu.level2_bytes
        return 1 if is_lone else lanes
    wide = 2 * lanes
    cache_bytes = _LEVEL1_BYTES if lanes * line_bytes <= _LEVEL1_BYTES else cpu.level2_bytes // 2
    fits = wide * itemsize <= CACHE_LINE and wide * line_bytes <= cache_bytes
    is_even = -estimate([transform.lines[lane_axis]]) % wide < lanes
    return wide if fits and is_even else lanes


def _block(lines: VectorLines, shape: Shape, lane_axis: int | None, task: Shape) -> Block:
    """The last block along an axis overlaps the one before it."""
    width = lines.width
    if lane_axis is None:
        last = volume(shape) - 1
        return Block(lines, lambda line: unravel(least(task[0] * width + line, last), shape))
    extent = shape[lane_axis]
    start = lines.code.let(greatest(least(task[lane_axis] * width, extent - width), 0))

    def locate(line: Size) -> Shape:
        return replaced(task, lane_axis, least(start + line, extent - 1))

    return Block(lines, locate, lane_axis, extent >= width, replaced(task, lane_axis, start))
