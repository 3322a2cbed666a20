"""The GEMM core: a few rows times one panel, accumulated in registers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.long_sums import summing
from schedules.llvm.cpu import Cpu
from schedules.llvm.prefetch import fetch
from schedules.patterns.product import Product
from topi_ext.language.sizes import Shape, Size, ceil_div, least, ravel, shape_of, volume
from topi_ext.scalars.arithmetic import add, constant, mul

_MOST_ROWS = 10  # each row takes a pointer, and x86 has few registers for those
_FMA_LATENCY = 4  # cycles
_LEVEL2_CYCLES_A_VECTOR = 2
_MOST_PREFETCH_PARTS = 8


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    dtype: str

    @classmethod
    def choose(cls, product: Product, cpu: Cpu, knobs: Knobs) -> "Tile":
        """The tile that wastes the least on ragged edges and waits the least on loads."""
        lanes, rows, columns = cpu.lanes(product.dtype), product.rows, product.columns
        while isinstance(columns, int) and lanes >= 2 * columns and lanes > 4:
            lanes //= 2
        fitting = [
            cls(height, vectors, lanes, product.dtype)
            for vectors in (1, 2, 3, 4)
            for height in range(1, _MOST_ROWS + 1)
            if height * vectors + vectors + 1 <= cpu.registers
        ]
        if product.groups > 1 and columns % lanes == 0:  # so that the groups' panels adjoin
            fitting = [tile for tile in fitting if columns % tile.width == 0]
        best = min(fitting, key=lambda tile: tile.cycles(rows, columns))
        if product.panels is None:
            vectors = knobs.choose("vectors", best.vectors, (tile.vectors for tile in fitting))
        else:
            vectors = shape_of(product.panels)[-1] // lanes
        fitting = [tile for tile in fitting if tile.vectors == vectors]
        best = min(fitting, key=lambda tile: tile.cycles(rows, columns))
        height = knobs.choose("rows", best.rows, (tile.rows for tile in fitting))
        return cls(height, vectors, lanes, product.dtype)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def cycles(self, rows: Size, columns: Size) -> float:
        """For one step in depth of a whole product, on two FMA units and two load units."""
        streaming = self.vectors * _LEVEL2_CYCLES_A_VECTOR
        work, loads = self.rows * self.vectors / 2, (self.rows + self.vectors) / 2
        step = max(work, loads, streaming, _FMA_LATENCY) + 0.5
        down = ceil_div(rows, self.rows) if isinstance(rows, int) else 1000 / self.rows
        across = ceil_div(columns, self.width) if isinstance(columns, int) else 100 / self.width
        return step * down * across

    def turns(self, product: Product, most: int, shares: int) -> int:
        """About how many tiles a block of at most `most` has, if `shares` threads get as many."""
        tiles = max(ceil_div(estimate(product.row_shape), self.rows), 1)
        return int(max(tiles // (ceil_div(tiles, most * shares) * shares), 1))

    def multiply(
        self,
        code: Code,
        knobs: Knobs,
        depth: Shape,
        left: Callable[[Expr, Sequence[Expr]], Expr],
        panel: tuple[tirx.Buffer, Size],
        prefetch: Callable[[Sequence[Expr], int], None],
        store: Callable[[Expr, Expr, Expr], None],
        is_needed: Callable[[Sequence[Expr]], Expr] | None = None,
    ) -> None:
        """`store(row, column, sum)` for `left(row, k)` times the panel at (buffer, offset).

        `prefetch(k, count)` comes before each `count` steps in depth. The depth's last axis is
        skipped where `is_needed`, of the index into the others, is false.
        """
        (panels, start), totals = panel, code.allocate(self.rows * self.width, self.dtype)
        slots = partial(self._slots, code)
        with slots() as slot:
            code.store(totals, slot, constant(0, self.dtype))
        inner = depth[-1]
        factors = [n for n in range(1, 9) if isinstance(inner, int) and inner % n == 0] or [1]
        unroll = knobs.choose("unroll", max(n for n in factors if n <= 4), factors)
        with (
            summing(code, totals, slots, depth) as terms,
            terms.loops(depth[:-1], [inner]) as outer,
            code.branch(is_needed(outer)) if is_needed else nullcontext(),
            terms.loop(inner // unroll, [unroll]) as step,
        ):
            prefetch([*outer, step * unroll], unroll)
            with code.unrolled(unroll) as substep, code.unrolled(self.rows) as row:
                k = [*outer, step * unroll + substep]
                with code.unrolled(self.vectors) as vector, code.vector(self.lanes) as lane:
                    column = vector * self.lanes + lane
                    right = code.load(panels, start + ravel(k, depth) * self.width + column)
                    total = code.load(totals, row * self.width + column)
                    code.store(
                        totals, row * self.width + column, add(mul(left(row, k), right), total)
                    )
        with code.unrolled(self.rows) as row, code.unrolled(self.vectors) as vector:
            with code.vector(self.lanes) as lane:
                column = vector * self.lanes + lane
                store(row, column, code.load(totals, row * self.width + column))

    @contextmanager
    def _slots(self, code: Code) -> Iterator[Expr]:
        with code.unrolled(self.rows * self.vectors) as vector, code.vector(self.lanes) as lane:
            yield vector * self.lanes + lane

    def panel_fetcher(
        self, code: Code, panel: tuple[tirx.Buffer, Size], depth: Shape, turn: Size, turns: int
    ) -> Callable[[Sequence[Expr], int], None]:
        """A `prefetch` for one of the `turns` tiles that run before that panel is needed.

        Each fetches an equal part, so that memory is busy all the while.
        """
        parts = min(turns, _MOST_PREFETCH_PARTS)
        part = ceil_div(self.width, parts)
        start = code.let(panel[1] + least(turn, parts - 1) * volume(depth) * part)
        return lambda k, count: fetch(code, panel[0], start + ravel(k, depth) * part, count * part)
