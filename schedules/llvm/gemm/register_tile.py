"""The GEMM core: a few rows times one panel, accumulated in registers."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from schedules.instructions import SHORTS, Instruction
from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.llvm.cpu import VECTOR_UNITS, Cpu
from schedules.llvm.gemm.totals import Totals, WordTotals
from schedules.llvm.prefetch import fetch
from schedules.patterns.product import PanelFormat, Product, ProductTypes
from topi_ext.language.sizes import Shape, Size, as_index, ceil_div, least, ravel, volume

_MOST_ROWS = 10  # each row takes a pointer, and x86 has few registers for those
_MOST_VECTORS = 4
_FEWEST_LANES = 4
_LEVEL2_CYCLES_A_VECTOR = 2
_LOOP_CYCLES = 0.5  # for each step in depth
_TYPICAL_ROWS, _TYPICAL_COLUMNS = 1000, 100  # where they are symbolic
_MOST_UNROLLED, _UNROLLED_BY_DEFAULT = 8, 4  # steps in depth
_MOST_PREFETCH_PARTS = 8

Rows = Callable[[Expr, Sequence[Expr]], Expr]  # (a tile's row, index into the depth) -> element


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    instruction: Instruction
    types: ProductTypes

    @classmethod
    def choose(cls, product: Product, row: Instruction, cpu: Cpu, knobs: Knobs) -> "Tile":
        """The tile that wastes the least on ragged edges and waits the least on loads."""
        fitting = cls._all_for(product, row, cpu)

        def fastest() -> "Tile":
            return min(fitting, key=lambda tile: tile.cycles(product.rows, product.columns))

        held = [tile.vectors for tile in fitting if tile.panel_format == product.panel_format]
        choices = (tile.vectors for tile in fitting)
        vectors = held[0] if held else knobs.choose("vectors", fastest().vectors, choices)
        fitting = [tile for tile in fitting if tile.vectors == vectors]
        rows = knobs.choose("rows", fastest().rows, (tile.rows for tile in fitting))
        return replace(fitting[0], rows=rows)

    @classmethod
    def _all_for(cls, product: Product, instruction: Instruction, cpu: Cpu) -> list["Tile"]:
        lanes = instruction.lanes or _lanes_for(product.columns, cpu.lanes(product.types.total))
        together = instruction.rows
        fitting = [
            cls(rows, vectors, lanes, instruction, product.types)
            for vectors in range(1, _MOST_VECTORS + 1)
            for rows in range(together, _MOST_ROWS + 1, together)
            if (rows + together) * vectors + instruction.spare_registers <= cpu.registers
        ]
        return cls._with_whole_panels(fitting, product)

    @staticmethod
    def _with_whole_panels(tiles: Sequence["Tile"], product: Product) -> list["Tile"]:
        """Groups' panels must adjoin, and integer Winograd has no step for a column too many."""
        columns = product.columns
        is_needed = product.groups > 1 or (product.batch and product.types == SHORTS)
        if is_needed and isinstance(columns, int) and columns % tiles[0].lanes == 0:
            return [tile for tile in tiles if columns % tile.width == 0]
        return list(tiles)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def depth_step(self) -> int:
        """The terms of a sum that one instruction takes."""
        return self.instruction.terms

    @property
    def panel_format(self) -> PanelFormat:
        return self.instruction.panel_format(self.width)

    @property
    def dtype(self) -> str:
        """Of its totals."""
        return self.types.total

    @property
    def left_itemsize(self) -> int:
        return np.dtype(self.types.left).itemsize

    @property
    def right_itemsize(self) -> int:
        return np.dtype(self.types.right).itemsize

    def cycles(self, rows: Size, columns: Size) -> float:
        """For one step in depth of a whole product."""
        operations = 2 if self.instruction.needs_small_pairs else 1
        arithmetic = self.rows * self.vectors * operations / VECTOR_UNITS
        loads = (self.rows + self.vectors) / VECTOR_UNITS
        streaming = self.vectors * _LEVEL2_CYCLES_A_VECTOR
        step = max(arithmetic, loads, streaming, self.instruction.latency) + _LOOP_CYCLES
        return step * self._count(rows, columns)

    def _count(self, rows: Size, columns: Size) -> float:
        """The tiles that cover a product."""

        def count(size: Size, side: int, typical: int) -> float:
            return ceil_div(size, side) if isinstance(size, int) else typical / side

        down = count(rows, self.rows, _TYPICAL_ROWS)
        return down * count(columns, self.width, _TYPICAL_COLUMNS)

    def tiles_per_block(self, product: Product, most: int, shares: int) -> int:
        """About how many a block of at most `most` has, if `shares` threads get as many."""
        tiles = max(ceil_div(estimate(product.row_shape), self.rows), 1)
        return int(max(tiles // (ceil_div(tiles, most * shares) * shares), 1))

    def begin_kernel(self, code: Code) -> None:
        """Before any thread multiplies. Vector instructions need nothing."""

    def rows_from(self, code: Code, depth: Shape, left: Rows) -> Rows:
        """As `multiply` takes them, for any number of panels. Vectors read them where they lie."""
        return left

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
        """`store(row, column, sum)` for `left(row, k)` times the panel at (buffer, offset).

        `prefetch(k, count)` comes before each `count` steps in depth. The depth's last axis is
        skipped where `is_needed`, of the index into the others, is false.
        """
        panels, start = panel
        totals = self._totals(code)
        terms = self.instruction.terms
        steps = depth[-1] // terms
        unroll = _choose_unroll(steps, knobs)

        def add_steps(outer: Sequence[Expr], first_step: Size, count: int) -> None:
            prefetch([*outer, as_index(first_step * terms)], count * terms)
            with code.unrolled(count) as substep:
                first = (first_step + substep) * terms
                offset = start + ravel([*outer, first], depth) * self.width
                totals.add(lambda row, term: left(row, [*outer, first + term]), panels, offset)

        with (
            totals.summing(depth) as loops,
            loops.loops(depth[:-1], [steps]) as outer,
            code.branch(is_needed(outer)) if is_needed else nullcontext(),
        ):
            with loops.loop(steps // unroll, [unroll]) as step:
                add_steps(outer, step * unroll, unroll)
            if rest := steps % unroll if unroll > 1 else 0:
                add_steps(outer, steps - rest, rest)
        with code.unrolled(self.rows) as row, code.unrolled(self.vectors) as vector:
            with code.vector(self.lanes) as lane:
                column = vector * self.lanes + lane
                store(row, column, code.load(totals.memory, row * self.width + column))

    def _totals(self, code: Code) -> Totals:
        if self.instruction.types is None:
            return Totals(code, self.rows, self.vectors, self.lanes, self.dtype)
        return WordTotals(code, self.rows, self.vectors, self.instruction)

    def panel_fetcher(
        self, code: Code, panel: tuple[tirx.Buffer, Size], depth: Shape, tile: Size, tiles: int
    ) -> Callable[[Sequence[Expr], int], None]:
        """A `prefetch` for one of the `tiles` that run before that panel is needed.

        Each fetches an equal part, so that memory is busy all the while.
        """
        parts = min(tiles, _MOST_PREFETCH_PARTS)
        part = ceil_div(self.width, parts)
        start = code.let(panel[1] + least(tile, parts - 1) * volume(depth) * part)
        return lambda k, count: fetch(code, panel[0], start + ravel(k, depth) * part, count * part)


def _choose_unroll(steps: Size, knobs: Knobs) -> int:
    """A factor of the steps, unless they are many and have none, as 197 tokens are."""
    counts = range(1, _MOST_UNROLLED + 1) if isinstance(steps, int) else ()
    factors = [n for n in counts if steps % n == 0] or [1]
    default = max(n for n in factors if n <= _UNROLLED_BY_DEFAULT)
    if default == 1 and isinstance(steps, int) and steps > _MOST_UNROLLED * _UNROLLED_BY_DEFAULT:
        default = _UNROLLED_BY_DEFAULT
    return knobs.choose("unroll", default, factors)


def _lanes_for(columns: Size, lanes: int) -> int:
    while isinstance(columns, int) and lanes >= 2 * columns and lanes > _FEWEST_LANES:
        lanes //= 2
    return lanes
