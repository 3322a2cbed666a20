"""The GEMM core in plain arithmetic: from tiles in shared memory, each thread sums its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tvm import tirx
from tvm.ir import Expr

from schedules.cuda.gemm.block_tile import QUAD, Tile
from schedules.cuda.launch import barrier
from schedules.kernel.code import Code
from schedules.kernel.long_sums import summing
from topi_ext.language.sizes import Size, as_index, ceil_div
from topi_ext.scalars.arithmetic import add, constant, mul

# (row or column within the tile, term, lane) -> element. Lanes are terms of a row, or columns.
Operand = Callable[[Expr, Expr, Expr], Expr]


@dataclass(frozen=True)
class Run:
    """Some of a thread's sums that lie side by side, from that row and column of the tile."""

    row: Expr
    column: Expr
    count: int
    slot: Callable[[Expr], Expr]  # of each, among the thread's totals


def vector_width(dtype: str) -> int:
    return QUAD if dtype == "float32" else 1


@dataclass(frozen=True)
class _Staging:
    """One operand's way from global memory, through registers, into two halves of shared memory."""

    read: Operand
    side: int
    pitch: int
    width: int
    lanes_are_terms: bool
    registers: tirx.Buffer
    shared: tirx.Buffer


@dataclass(frozen=True)
class Core:
    """The work of one thread of a block."""

    code: Code
    tile: Tile
    dtype: str
    thread: Expr
    depth: Size

    def multiply(
        self,
        left: Operand,
        left_width: int,
        right: Operand,
        right_width: int,
        first: Size,
        steps: Size,
    ) -> tirx.Buffer:
        """This thread's sums over `steps` steps from `first`, laid out as `runs` says.

        Each step fetches the next one's operands while it multiplies its own.
        """
        code, tile = self.code, self.tile
        operands = (
            self._staging(left, tile.rows, tile.pitch, left_width, lanes_are_terms=True),
            self._staging(
                right,
                tile.columns,
                tile.columns,
                min(right_width, vector_width(self.dtype)),
                lanes_are_terms=False,
            ),
        )
        totals = code.allocate(tile.thread_rows * tile.thread_columns, self.dtype)
        slots = partial(code.unrolled, tile.thread_rows * tile.thread_columns)
        with slots() as slot:
            code.store(totals, slot, constant(0, self.dtype))
        for operand in operands:
            self._fetch(operand, first)
            self._share(operand, 0)
        with (
            summing(code, totals, slots, [steps, tile.depth]) as terms,
            terms.loop(steps, [tile.depth]) as step,
        ):
            barrier(code)
            with code.when(step + 1 < steps):
                for operand in operands:
                    self._fetch(operand, first + step + 1)
            self._accumulate(*operands, step % 2, totals)
            with code.when(step + 1 < steps):
                for operand in operands:
                    self._share(operand, (step + 1) % 2)
        return totals

    @contextmanager
    def runs(self) -> Iterator[Run]:
        code, tile = self.code, self.tile
        with code.unrolled(tile.thread_rows) as i, code.unrolled(tile.thread_columns // QUAD) as j:
            row = self._first_row(i // QUAD) + i % QUAD
            first = i * tile.thread_columns + j * QUAD
            yield Run(row, self._first_column(j), QUAD, lambda place: first + place)

    # A thread's quads lie half a tile apart, so that a warp's reads fall in different banks.
    def _first_row(self, quad: Expr) -> Expr:
        across = self.tile.columns // self.tile.thread_columns
        return (quad * (self.tile.rows // self.tile.thread_rows) + self.thread // across) * QUAD

    def _first_column(self, quad: Expr) -> Expr:
        across = self.tile.columns // self.tile.thread_columns
        return (quad * across + self.thread % across) * QUAD

    def _staging(
        self, read: Operand, side: int, pitch: int, width: int, lanes_are_terms: bool
    ) -> _Staging:
        loads = ceil_div(side * self.tile.depth // width, self.tile.threads)
        registers = self.code.allocate(loads * width, self.dtype)
        shared = self.code.allocate(2 * self.tile.depth * pitch, self.dtype, "shared")
        return _Staging(read, side, pitch, width, lanes_are_terms, registers, shared)

    @contextmanager
    def _loads(self, operand: _Staging) -> Iterator[tuple[Expr, Expr, Expr]]:
        """This thread's share of a step: (row or column, term, first register) of each load."""
        tile, width = self.tile, operand.width
        count = operand.side * tile.depth // width
        with self.code.unrolled(ceil_div(count, tile.threads)) as number:
            load = number * tile.threads + self.thread
            in_line = (tile.depth if operand.lanes_are_terms else operand.side) // width
            slow, fast = load // in_line, load % in_line * width
            with self.code.when(load < count):
                yield (
                    (slow, fast, number * width)
                    if operand.lanes_are_terms
                    else (fast, slow, number * width)
                )

    def _fetch(self, operand: _Staging, step: Size) -> None:
        with (
            self._loads(operand) as (line, term, register),
            self.code.vector(operand.width) as lane,
        ):
            k = as_index(step) * self.tile.depth + term
            exists = self.code.analyzer.simplify(k < self.depth)
            element = operand.read(line, k, lane).astype(self.dtype)
            value = tirx.if_then_else(exists, element, constant(0, self.dtype))
            self.code.store(operand.registers, register + lane, value)

    def _share(self, operand: _Staging, half: Size) -> None:
        code = self.code
        lanes = code.unrolled if operand.lanes_are_terms else code.vector
        with self._loads(operand) as (line, term, register), lanes(operand.width) as lane:
            offset = lane * operand.pitch if operand.lanes_are_terms else lane
            slot = (half * self.tile.depth + term) * operand.pitch + line + offset
            code.store(operand.shared, slot, code.load(operand.registers, register + lane))

    def _accumulate(self, left: _Staging, right: _Staging, half: Expr, totals: tirx.Buffer) -> None:
        code, tile = self.code, self.tile
        lanes = code.vector if vector_width(self.dtype) == QUAD else code.unrolled

        def line(operand: _Staging, count: int, first: Callable[[Expr], Expr]) -> tirx.Buffer:
            values = code.allocate(count, self.dtype)
            with code.unrolled(count // QUAD) as quad, lanes(QUAD) as lane:
                slot = (half * tile.depth + term) * operand.pitch + first(quad) + lane
                code.store(values, quad * QUAD + lane, code.load(operand.shared, slot))
            return values

        with code.unrolled(tile.depth) as term:
            rows = line(left, tile.thread_rows, self._first_row)
            columns = line(right, tile.thread_columns, self._first_column)
            with code.unrolled(tile.thread_rows) as i, code.unrolled(tile.thread_columns) as j:
                slot = i * tile.thread_columns + j
                product = mul(code.load(rows, i), code.load(columns, j))
                code.store(totals, slot, add(product, code.load(totals, slot)))
