"""Any matrix product: blocks that fit the cache, of tiles that fit the registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.long_sums import most_terms
from schedules.kernel.nest import Nest
from schedules.kernel.overwriting import allow_overwriting
from schedules.llvm.cpu import Cpu
from schedules.llvm.gemm.blocks import Blocks
from schedules.llvm.gemm.epilogue import Epilogue
from schedules.llvm.gemm.matrix_tile import choose_tile
from schedules.llvm.gemm.register_tile import Rows
from schedules.llvm.loops import is_worth_threads, share
from schedules.llvm.prefetch import fetch_reads, fetch_result, result_is_far
from schedules.patterns.product import Product
from topi_ext.language.sizes import (
    Shape,
    Size,
    as_index,
    ceil_div,
    greatest,
    least,
    ravel,
    same,
    shape_of,
    volume,
)
from topi_ext.scalars.arithmetic import add, like

_MOST_FLOAT32_CHUNKS = 512  # adding up this many loses 1e-5 at worst
_LAST_LEVEL_CACHES = 16  # a core's share of that cache is about this many second-level ones
_TERMS_A_STEP_OF_WORK = 16  # which take as long as one element of an elementwise kernel
_MOST_BYTES_UNFETCHED = 65_536  # of weights, which other layers have pushed out of the second level
_MOST_ROWS_FETCHED = 3  # for each panel: more would slow the tile down


@dataclass(frozen=True)
class _Place:
    """A tile of rows, against a block of panels, for one chunk of the depth."""

    batch: Shape
    group: Expr
    tile: Expr  # within its block
    first_row: Expr
    first_panel: Expr
    panels: Expr
    chunk: Shape


def in_tiles(nest: Nest, knobs: Knobs) -> bool:
    product = Product.of(nest.stage)
    if product is None:
        return False
    _Writer(nest, product, knobs).write()
    return True


class _Writer:
    def __init__(self, nest: Nest, product: Product, knobs: Knobs) -> None:
        kernel = nest.kernel
        cpu = Cpu.of(kernel.target)
        self._nest, self._product, self._knobs = nest, product, knobs
        self._code = kernel.code
        self._tile = tile = choose_tile(product, cpu, knobs)
        self._packed = product.packed(tile.panel_format)
        self._panels = kernel.stored(self._packed)
        kernel.stored(product.left_source())
        self._blocks = Blocks.choose(product, tile, cpu, knobs)
        self._epilogue = Epilogue.choose(nest, product, tile, knobs)
        matrix_bytes = estimate(shape_of(self._packed)) * tile.right_itemsize
        left_bytes = estimate(shape_of(product.left_source())) * tile.left_itemsize
        unfetched = cpu.level2_bytes // 2 if cpu.has_fast_level3 else _MOST_BYTES_UNFETCHED
        # Panels that are read just once make one stream, which the CPU fetches by itself.
        is_cold = matrix_bytes > unfetched and self._blocks.tiles_per_block > 1
        rows_are_cold = left_bytes > _LAST_LEVEL_CACHES * cpu.level2_bytes
        self._fetches_panels = knobs.choose("prefetch", int(is_cold), (0, 1))
        self._fetches_rows = knobs.choose("fetch_rows", int(rows_are_cold), (0, 1))
        self._fetches_results = knobs.choose("fetch_results", int(result_is_far(nest)), (0, 1))

    def write(self) -> None:
        code, product, tile, blocks = self._code, self._product, self._tile, self._blocks
        tiles = ceil_div(product.rows, tile.rows)
        panels = ceil_div(product.columns, tile.width)
        per_block = ceil_div(tiles, blocks.rows)
        # A task is one tile, unless chunks make it keep the sums of a whole block.
        is_chunked = estimate(blocks.chunks) > 1
        tasks_a_block, tiles_a_task = (1, per_block) if is_chunked else (per_block, 1)
        work = [*self._nest.shape, ceil_div(volume(product.depth), _TERMS_A_STEP_OF_WORK)]
        kind = tirx.ForKind.PARALLEL if is_worth_threads(work, self._knobs) else tirx.ForKind.SERIAL
        grid = [*product.batch, blocks.rows, product.groups, blocks.columns, tasks_a_block]
        tile.begin_kernel(code)
        with code.fused(grid, kind) as (*batch, row_block, group, column_block, task):
            first_panel = code.let(share(panels, blocks.columns, column_block), panels)
            count = code.let(share(panels, blocks.columns, column_block + 1) - first_panel)
            size = per_block * ceil_div(panels, blocks.columns) * tile.rows * tile.width
            parts = code.allocate(size, self._dtype_of_parts, "global") if is_chunked else None
            with code.loops([*blocks.chunks, tiles_a_task]) as (*chunk, own):
                index = code.let(share(tiles, blocks.rows, row_block) + task + own)
                with code.when(index < share(tiles, blocks.rows, row_block + 1)):
                    row = code.let(index * tile.rows, product.rows)
                    place = _Place(batch, group, task + own, row, first_panel, count, chunk)
                    left = tile.rows_from(code, blocks.chunk, partial(self._left, place))
                    with code.loop(count) as step:
                        self._write_tile(place, left, step, parts)
        if same(product.columns % tile.lanes, 0):  # or a ragged vector is stored twice
            allow_overwriting(self._nest)

    @property
    def _dtype_of_parts(self) -> str:
        """That in which the sums of the chunks are added up."""
        is_many = most_terms(self._code, self._blocks.chunks) > _MOST_FLOAT32_CHUNKS
        return "float64" if is_many and self._tile.dtype == "float32" else self._tile.dtype

    def _write_tile(self, place: _Place, left: Rows, step: Expr, parts: tirx.Buffer | None) -> None:
        code, product, tile, chunks = self._code, self._product, self._tile, self._blocks.chunks
        panel = code.let(place.first_panel + step, ceil_div(product.columns, tile.width))
        done = ravel(place.chunk, chunks)
        is_last = done.equal(volume(chunks) - 1)
        size = tile.rows * tile.width
        sums = code.allocate(size, tile.dtype) if parts is None else parts
        start = 0 if parts is None else code.let((place.tile * place.panels + step) * size)

        def keep(row: Expr, column: Expr, total: Expr) -> None:
            slot = start + row * tile.width + column
            total = total.astype(str(sums.dtype))
            earlier = tirx.if_then_else(done > 0, code.load(sums, slot), like(0, total))
            code.store(sums, slot, total if parts is None else add(total, earlier))

        if self._fetches_results:
            with code.when(is_last), code.loop(tile.rows) as row:
                # A ragged panel would claim the next row's lines, from whichever core writes it.
                first = least(panel * tile.width, greatest(product.columns - tile.width, 0))
                at = product.index(place.batch, place.group, self._row(place, row), first)
                fetch_result(self._nest, at, tile.width)
        own = self._panels, self._panel_start(place, panel, done)
        prefetch = self._prefetcher(place, step)
        is_needed = partial(self._touches_image, place) if product.has_many_zeros else None
        tile.multiply(code, self._knobs, self._blocks.chunk, left, own, prefetch, keep, is_needed)
        with code.when(is_last), self._epilogue.rows(product.rows - place.first_row) as row:
            at_row = code.let(place.first_row + row, product.rows)

            def finish(column: Expr) -> None:
                at = product.index(place.batch, place.group, at_row, panel * tile.width + column)
                total = code.load(sums, start + row * tile.width + column)
                self._nest.store(at, total.astype(tile.dtype))

            self._epilogue.for_columns(panel, finish)

    def _prefetcher(self, place: _Place, step: Expr) -> Callable[[Sequence[Expr], int], None]:
        """The first tiles fetch the next block of panels, and each tile the next one's rows."""
        code, tile, blocks = self._code, self._tile, self._blocks
        following = ravel(place.chunk, blocks.chunks) + 1
        panel = place.first_panel + step + following // volume(blocks.chunks) * place.panels
        ahead = self._panels, self._panel_start(place, panel, following % volume(blocks.chunks))
        fetch_panel = tile.panel_fetcher(
            code, ahead, blocks.chunk, place.tile, blocks.tiles_per_block
        )
        steps = estimate([ceil_div(self._product.columns, tile.width * blocks.columns)])
        each = ceil_div(tile.rows, max(steps, 1)) * self._fetches_rows
        fetched = range(each if each <= _MOST_ROWS_FETCHED else 0)
        rows = [code.let(tile.rows + least(step * each + i, tile.rows - 1)) for i in fetched]

        def prefetch(k: Sequence[Expr], count: int) -> None:
            if self._fetches_panels:
                fetch_panel(k, count)
            for row in rows:
                fetch_reads(code, self._left(place, row, k), 1)

        return prefetch

    def _row(self, place: _Place, row: Expr) -> Size:
        """The last tile repeats the last row, so that the inner loop has no branch."""
        return least(place.first_row + row, self._product.rows - 1)

    def _left(self, place: _Place, row: Expr, k: Sequence[Expr]) -> Expr:
        at = self._row(place, row), self._blocks.term(place.chunk, k)
        return self._product.left(self._nest.kernel, place.batch, place.group, *at)

    def _touches_image(self, place: _Place, outer: Sequence[Expr]) -> Expr:
        tap = self._blocks.term(place.chunk, [*outer, 0])[:-1]
        rows = (self._row(place, as_index(row)) for row in range(self._tile.rows))
        kernel = self._nest.kernel
        return te.any(*(self._product.is_inside(kernel, place.batch, row, tap) for row in rows))

    def _panel_start(self, place: _Place, panel: Expr, chunk: Expr) -> Expr:
        blocks = self._blocks
        shape = shape_of(self._packed)[: len(place.batch) + 2]
        number = ravel([*place.batch, place.group, panel, chunk], [*shape, volume(blocks.chunks)])
        return number * volume(blocks.chunk) * self._tile.width
