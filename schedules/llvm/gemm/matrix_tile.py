"""The GEMM core on AMX: up to two by two registers of totals, from rows that were gathered."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from schedules.instructions import FMA, Instruction, instruction_for
from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.llvm.cpu import CACHE_LINE, Cpu
from schedules.llvm.gemm.amx import LEFTS, RIGHTS, SIDE, TOTALS, Matrix, Registers, StandIn
from schedules.llvm.gemm.dot_tile import DotTile
from schedules.llvm.gemm.register_tile import Rows, Tile
from schedules.llvm.loops import vector_start, vector_width
from schedules.patterns.product import Product
from topi_ext.language.sizes import Shape, Size, ceil_div, ravel, unravel

_LOAD_COST = 0.75  # of a register, in multiplications: its rows come from the second-level cache


def choose_tile(product: Product, cpu: Cpu, knobs: Knobs) -> Tile:
    if DotTile.suits(product, cpu):
        return DotTile.choose(product, FMA, cpu, knobs)
    row = instruction_for(product, cpu, knobs)
    return (MatrixTile if row.is_for_matrices else Tile).choose(product, row, cpu, knobs)


@dataclass(frozen=True)
class _Gathered:
    """A tile's rows, evenly apart as a register needs them, and the registers that take them."""

    memory: tirx.Buffer
    stride: int
    registers: Registers
    code: Code
    depth: Shape

    def __call__(self, row: Expr, k: Sequence[Expr]) -> Expr:
        return self.code.load(self.memory, row * self.stride + ravel(k, self.depth))


@dataclass(frozen=True)
class MatrixTile(Tile):
    words: int = SIDE  # of the depth, in one instruction

    @classmethod
    def _all_for(cls, product: Product, row: Instruction, cpu: Cpu) -> list[Tile]:
        words = row.words_for(estimate(product.depth))
        sides = itertools.product(range(1, len(LEFTS) + 1), range(1, len(RIGHTS) + 1))
        tiles = [
            cls(down * SIDE, across, SIDE, row, product.types, words) for down, across in sides
        ]
        return cls._with_whole_panels(tiles, product)

    @property
    def depth_step(self) -> int:
        return self.words * self.instruction.terms

    def cycles(self, rows: Size, columns: Size) -> float:
        bands = self.rows // SIDE
        step = max(bands * self.vectors, (bands + self.vectors) * _LOAD_COST)
        return step * self._count(rows, columns)

    def begin_kernel(self, code: Code) -> None:
        self._registers(code).ask_permission()

    def rows_from(self, code: Code, depth: Shape, left: Rows) -> Rows:
        registers = self._registers(code)
        registers.configure()
        line = CACHE_LINE // self.left_itemsize
        # An odd number of lines, so that the rows fall in different sets of the cache.
        stride = (ceil_div(estimate(depth), line) | 1) * line
        memory = code.allocate(self.rows * stride, self.types.left, "global")
        inner = estimate(depth[-1:])
        width = vector_width(inner, line, line)
        with code.loops([self.rows, *depth[:-1], ceil_div(inner, width)]) as (row, *outer, part):
            start = vector_start(code, part, width, inner)
            with code.vector(width) as lane:
                k = [*outer, start + lane]
                code.store(memory, row * stride + ravel(k, depth), left(row, k))
        return _Gathered(memory, stride, registers, code, depth)

    def multiply(
        self,
        code: Code,
        knobs: Knobs,
        depth: Shape,
        left: Rows,
        panel: tuple[tirx.Buffer, Size],
        prefetch: Callable[[Sequence[Expr], int], None],
        store: Callable[[Expr, Expr, Expr], None],
        is_needed: Callable[[Sequence[Expr]], Expr] | None = None,
    ) -> None:
        """It skips nothing: an instruction's terms may span several taps."""
        assert isinstance(left, _Gathered)
        registers = left.registers
        panels, start = panel
        terms = self.instruction.terms
        places = list(itertools.product(range(self.rows // SIDE), range(self.vectors)))
        for total, _ in zip(TOTALS, places):
            registers.zero(total)
        with code.loop(estimate(depth) // self.depth_step) as step:
            first = step * self.depth_step
            prefetch(unravel(first, depth), self.depth_step)
            for total, (band, vector) in zip(TOTALS, places):
                if vector == 0:
                    at = band * SIDE * left.stride + first
                    registers.load(LEFTS[band], Matrix(left.memory, at, left.stride))
                if band == 0:
                    at = start + first * self.width + vector * SIDE * terms
                    registers.load(RIGHTS[vector], Matrix(panels, at, self.width * terms))
                registers.multiply(total, LEFTS[band], RIGHTS[vector])
        totals = code.allocate(self.rows * self.width, self.dtype)
        for total, (band, vector) in zip(TOTALS, places):
            registers.store(total, Matrix(totals, (band * self.width + vector) * SIDE, self.width))
        with code.loop(self.rows) as row, code.unrolled(self.vectors) as vector:
            with code.vector(SIDE) as lane:
                column = vector * SIDE + lane
                store(row, column, code.load(totals, row * self.width + column))

    def _registers(self, code: Code) -> Registers:
        kind = StandIn if self.instruction.is_stand_in else Registers
        return kind(code, self.instruction, self.words)
