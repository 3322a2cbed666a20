"""A line too long for the cache, as a matrix whose columns fit it: Bailey's four steps.

Its columns are transformed, twiddled and made rows, and then the new columns are transformed.
That is two trips through memory, however long the line is.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.writer import Kernel
from schedules.llvm.cpu import CACHE_LINE, Cpu
from schedules.llvm.fourier.vector_lines import VectorLines
from schedules.llvm.loops import vector_start
from schedules.llvm.rules.transpose import square_side, transpose_square
from schedules.patterns.fourier.lines import STAGGER, Lines
from schedules.patterns.fourier.passes import Passes
from schedules.patterns.fourier.plan import Plan
from schedules.patterns.fourier.roots import Seeds, new_table
from schedules.patterns.fourier.values import Complex, Lanes
from topi_ext.language.sizes import Size, ceil_div

LEAST_LENGTH = 1 << 14  # with no factor over 61, both sides then have a block of columns


class InFourSteps:
    """In place of `Passes`, for lone lines of a static `length`."""

    def __init__(self, kernel: Kernel, length: int, dtype: str, is_shared: bool) -> None:
        self._code = kernel.code
        self._cpu = Cpu.of(kernel.target)
        self._dtype = dtype
        self._kind = tirx.ForKind.PARALLEL if is_shared else tirx.ForKind.SERIAL
        self._width = CACHE_LINE // np.dtype(dtype).itemsize  # the columns in a block
        self._rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
        self._columns = length // self._rows
        self._passes = {n: Passes(kernel, n, dtype) for n in (self._rows, self._columns)}
        self._seeds = Seeds(kernel, length)
        # A twiddle is that of its block's first column, times one of these.
        self._twiddles = new_table(kernel, self._rows * self._width, dtype)

    def prepare(self, line: Lines, plan: Plan) -> None:
        def twiddle(row: Expr, _: Expr, lanes: Lanes) -> None:
            with self._code.loop(self._width) as column:
                lanes.store(self._twiddles[row * self._width + column], self._root(row * column))

        for length, passes in self._passes.items():
            passes.prepare(line, Plan.of(length))
        self._seeds.write(line, plan.length, plan.length)
        line.each(self._rows, 1, twiddle)

    def write(self, line: Lines, plan: Plan, has_any_radix: bool = True) -> None:
        with self._transformed_columns(line, self._rows, self._columns) as (block, first):
            self._twiddle(block, first)
            self._store_as_rows(block, line, first)
        line.swap()
        with self._transformed_columns(line, self._columns, self._rows) as (block, first):

            def store(row: Expr, _: Expr, lanes: Lanes) -> None:
                place = line.next_at(row * self._rows + first + lanes.first_line, lanes)
                lanes.store(place, lanes.load(block.at(row, lanes)))

            block.each(self._columns, 1, store)
        line.swap()

    @contextmanager
    def _transformed_columns(
        self, line: Lines, rows: int, columns: int
    ) -> Iterator[tuple[Lines, Size]]:
        """A loop over blocks of them, each with the number of its first."""
        code, width = self._code, self._width
        lanes = self._cpu.lanes(self._dtype)
        with code.loop(ceil_div(columns, width), self._kind) as task:
            first = vector_start(code, task, width, columns)
            block = VectorLines(code, self._dtype, width, rows + STAGGER, lanes, is_shared=False)

            def load(row: Expr, _: Expr, lanes: Lanes) -> None:
                place = line.at(row * columns + first + lanes.first_line, lanes)
                lanes.store(block.at(row, lanes), lanes.load(place))

            block.each(rows, 1, load)
            self._passes[rows].write(block, Plan.of(rows))
            yield block, first

    def _twiddle(self, block: Lines, first: Size) -> None:
        def step(row: Expr, _: Expr, lanes: Lanes) -> None:
            root = self._root(row * first)
            shared = lanes.named(Complex(lanes.number(root.real), lanes.number(root.imaginary)))
            own = lanes.load(self._twiddles[row * self._width + lanes.first_line])
            place = block.at(row, lanes)
            lanes.store(place, lanes.named(lanes.load(place) * lanes.named(shared * own)))

        block.each(self._rows, 1, step)

    def _store_as_rows(self, block: Lines, line: Lines, first: Size) -> None:
        code, rows = self._code, self._rows
        side = square_side(self._cpu, self._dtype)
        with code.loops([self._width // side, 2, ceil_div(rows, side)]) as (group, part, square):
            top = vector_start(code, square, side, rows)
            left = group * side

            def read(row: Expr, column: Expr) -> Expr:
                return code.load(block.memory, block.position(top + row, part, left + column))

            def write(column: Expr, row: Expr, value: Expr) -> None:
                index = (first + left + column) * rows + top + row
                code.store(line.memory, line.position(index, part, 0) + line.to_next, value)

            transpose_square(code, side, self._dtype, read, write)

    def _root(self, power: Expr) -> Complex:
        lanes = Lanes(self._code, self._dtype)
        power = self._code.named(power)
        fine = self._seeds.fine
        return lanes.named(self._seeds.powers(power // fine, power % fine, lanes))
