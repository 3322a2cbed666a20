"""Storing a register tile's totals, through the elementwise stages after the product."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tvm.ir import Expr, Var

from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.gemm.register_tile import Tile
from schedules.llvm.loops import is_long_formula
from schedules.patterns.product import Product
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Size, as_index, ceil_div, greatest, least, same

_DEEPEST_UNROLLED = 128  # after a deeper sum, the detour through memory is lost in the rest


@dataclass(frozen=True)
class Epilogue:
    code: Code
    tile: Tile
    columns: Size
    unrolls_rows: bool  # so that the totals never leave their registers
    vectors: int  # at once: their steps alternate, and so do not wait for each other

    @classmethod
    def choose(cls, nest: Nest, product: Product, tile: Tile, knobs: Knobs) -> "Epilogue":
        code = nest.kernel.code
        if not same(product.columns % tile.width, 0) or tile.instruction.is_for_matrices:
            return cls(code, tile, product.columns, unrolls_rows=False, vectors=1)
        at = [code.index(size) for size in nest.shape]
        is_short = not is_long_formula(nest.epilogue(at, Var("sum", dtype_of(nest.stage))))
        is_shallow = estimate(product.depth) <= _DEEPEST_UNROLLED * tile.depth_step
        is_in_order = tile.width == 1 or not nest.axes_inside(nest.stage.ndim - 1)
        unrolls = knobs.choose("unroll_rows", int(is_short and is_shallow and is_in_order), (0, 1))
        counts = [n for n in (1, 2, 4) if tile.vectors % n == 0]
        vectors = knobs.choose("epilogue_vectors", 1 if is_short else counts[:2][-1], counts)
        return cls(code, tile, product.columns, bool(unrolls), vectors)

    @contextmanager
    def rows(self, remaining: Size) -> Iterator[Expr]:
        """A loop over those of the tile's rows that exist."""
        code, tile = self.code, self.tile
        if self.unrolls_rows:
            with code.unrolled(tile.rows) as row, code.when(row < as_index(remaining)):
                yield row
        else:
            with code.loop(least(remaining, tile.rows)) as row:
                yield row

    def for_columns(self, panel: Expr, write: Callable[[Expr], None]) -> None:
        """`write` each column of `panel` that exists. A ragged vector overlaps the one before."""
        code, tile, columns = self.code, self.tile, self.columns
        if same(columns % tile.width, 0):
            width = self.vectors * tile.lanes
            with code.unrolled(tile.width // width) as part, code.vector(width) as lane:
                write(part * width + lane)
            return
        present = least(columns - panel * tile.width, tile.width)
        ragged = columns % tile.width
        # Not loops: LLVM would think them hot, and keep their constants in the tile's registers.
        if isinstance(ragged, int) and ragged >= tile.lanes:
            with self._vectors(ceil_div(present, tile.lanes)) as vector:
                first = code.let(greatest(least(vector * tile.lanes, present - tile.lanes), 0))
                with code.vector(tile.lanes) as lane:
                    write(first + lane)
            return
        with self._vectors(present // tile.lanes) as vector, code.vector(tile.lanes) as lane:
            write(vector * tile.lanes + lane)
        with code.loop(present % tile.lanes) as column:
            write(present // tile.lanes * tile.lanes + column)

    @contextmanager
    def _vectors(self, count: Size) -> Iterator[Expr]:
        code = self.code
        with code.unrolled(self.tile.vectors) as vector, code.when(vector < as_index(count)):
            yield vector
