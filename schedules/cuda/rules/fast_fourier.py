"""Fourier transforms: a block of threads takes a few lines through all their passes."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from schedules.cuda.gpu import WARP, Gpu
from schedules.cuda.launch import barrier, launch
from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.fourier.algorithm import Algorithm
from schedules.patterns.fourier.lines import Lines, Step
from schedules.patterns.fourier.transform import Transform
from schedules.patterns.fourier.values import Lanes
from topi_ext.language.sizes import Shape, Size, ceil_div, greatest, is_one, least, unravel, volume
from topi_ext.tensor.movement import replaced

_WIDTHS = (1, 2, 4, 8, 16, WARP)
_BLOCKS_A_MULTIPROCESSOR = 4  # more would only take more working memory


class _BlockLines(Lines):
    """Shared by the threads of a block."""

    def __init__(
        self,
        code: Code,
        memory: tirx.Buffer,
        width: int,
        capacity: Size,
        start: Size,
        thread: Expr,
        threads: int,
    ) -> None:
        super().__init__(code, memory, width, capacity, start)
        self._thread = thread
        self._threads = threads

    @contextmanager
    def shared_out(self, shape: Shape) -> Iterator[list[Expr]]:
        code = self.code
        count = code.let(volume(shape))
        with code.loop(ceil_div(count, self._threads)) as turn:
            own = code.let(turn * self._threads + self._thread)
            with code.branch(own < count):
                yield list(map(code.let, unravel(own, shape)))
        barrier(code)

    def each(self, rows: Size, run: Size, step: Step) -> None:
        with self.shared_out([rows, run, self.width]) as (row, k, line):
            step(row, k, Lanes(self.code, self.dtype, first_line=line))


def in_blocks(nest: Nest, knobs: Knobs) -> bool:
    if (transform := Transform.match(nest)) is None:
        return False
    kernel = nest.kernel
    code = kernel.code
    gpu = Gpu.of(kernel.target)
    algorithm = Algorithm(transform)
    capacity = algorithm.capacity
    line_size = Lines.size(1, capacity)
    line_bytes = estimate([line_size]) * np.dtype(transform.dtype).itemsize
    most = min(gpu.shared_bytes // line_bytes, estimate(transform.lines))
    width = knobs.choose("lines", max(n for n in _WIDTHS if n <= max(most, 1)), _WIDTHS)
    is_near = isinstance(capacity, int) and width * line_bytes <= gpu.shared_bytes
    tasks = ceil_div(volume(transform.lines), width)
    blocks = least(tasks, gpu.multiprocessors * _BLOCKS_A_MULTIPROCESSOR)
    far = kernel.workspace(
        line_size * (1 if is_near else greatest(blocks, 1) * width), transform.dtype
    )

    with launch(code, [1], gpu.block) as (_, thread):
        algorithm.prepare(_BlockLines(code, far, 1, capacity, 0, thread, gpu.block))
    with launch(code, [blocks], gpu.block) as ((block,), thread):
        memory = code.allocate(line_size * width, transform.dtype, "shared") if is_near else far
        start = 0 if is_near else block * width * line_size
        with code.loop(ceil_div(tasks - block, blocks)) as turn:
            lines = _BlockLines(code, memory, width, capacity, start, thread, gpu.block)
            _write_task(transform, algorithm, lines, code.let((turn * blocks + block) * width))
    return True


def _write_task(
    transform: Transform, algorithm: Algorithm, lines: _BlockLines, first: Expr
) -> None:
    """Spare lines repeat the last, and are not written."""
    code = lines.code
    last = volume(transform.lines) - 1
    is_innermost = all(map(is_one, transform.lines[transform.axis :]))

    @contextmanager
    def numbers(count: Size) -> Iterator[tuple[Shape, Expr, Expr]]:
        """Neighbouring threads take neighbours in the tensor."""
        with lines.shared_out([lines.width, count][:: 1 if is_innermost else -1]) as pair:
            line, i = pair if is_innermost else pair[::-1]
            at = unravel(code.let(least(first + line, last)), transform.lines)
            yield replaced(at, transform.axis, i), i, line

    def positions(i: Expr, line: Expr, is_real: bool) -> list[Expr]:
        if is_real:
            return [lines.position_of_float(i * transform.real_step, line)]
        return [lines.position(i, part, line) for part in (0, 1)]

    with numbers(transform.terms) as (at, i, line):
        for part, position in enumerate(positions(i, line, transform.takes_real)):
            code.store(lines.memory, position, transform.taken(transform.read(at, part), part))
    algorithm.transform(lines)
    scale = code.named(transform.scale())
    with numbers(transform.results) as (at, i, line), code.branch(first + line <= last):
        for part, position in enumerate(positions(i, line, transform.gives_real)):
            transform.write(
                at, part, transform.given(code.load(lines.memory, position), part, scale)
            )
