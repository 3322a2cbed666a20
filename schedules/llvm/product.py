"""Any matrix product: blocks that fit the cache, of tiles that fit the registers."""

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr

from schedules.code import Code
from schedules.estimate import estimate
from schedules.kernel import Nest
from schedules.knobs import Knobs
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import is_worth_threads, share
from schedules.llvm.prefetch import fetch_result, outgrows_cache
from schedules.llvm.tile import Tile
from schedules.products import Product
from topi_ext.sizes import Size, ceil_div, greatest, least, ravel, same, shape_of, volume
from topi_ext.stage import Role, role_of

_BLOCKS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)


def in_tiles(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.PRODUCT:
        return False
    kernel, code, product = nest.kernel, nest.kernel.code, Product(nest.stage)
    cpu, rows, depth = Cpu.of(kernel.target), product.rows, product.depth
    tile = Tile.choose(product, cpu, knobs)
    packed = product.packed(tile.width)
    panel_memory = kernel.stored(packed)
    kernel.stored(product.left_source())  # a test for padding in the inner loop would cost 25%

    tiles, panels = ceil_div(rows, tile.rows), ceil_div(product.columns, tile.width)
    row_blocks, column_blocks = _blocks(product, tile, cpu, knobs)
    tiles_in_block, panel_size = ceil_div(tiles, row_blocks), volume(depth) * tile.width
    is_large = estimate(shape_of(packed)) * tile.itemsize > cpu.level2_bytes // 2
    prefetches = knobs.choose("prefetch", int(is_large), (0, 1))
    fetches_results = knobs.choose("fetch_results", int(outgrows_cache(nest)), (0, 1))
    parallel = is_worth_threads([*nest.shape, ceil_div(volume(depth), 16)], knobs)

    grid = [*product.batch, row_blocks, product.groups, column_blocks, tiles_in_block]
    kind = tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL
    with code.fused(grid, kind) as (*batch, row_block, group, column_block, turn):
        tile_index = code.let(share(tiles, row_blocks, row_block) + turn)
        first_panel = code.let(share(panels, column_blocks, column_block), panels)
        count = code.let(share(panels, column_blocks, column_block + 1) - first_panel)
        with code.when(tile_index < share(tiles, row_blocks, row_block + 1)):
            first_row = code.let(tile_index * tile.rows, rows)

            def clamped(row: Expr) -> Size:
                """The last tile repeats the last row, so that the inner loop has no branch."""
                return least(first_row + row, rows - 1)

            with code.loop(count) as step:
                panel = code.let(first_panel + step, panels)
                start = (
                    ravel([*batch, group, panel], shape_of(packed)[: len(batch) + 2]) * panel_size
                )
                if fetches_results:
                    with code.loop(tile.rows) as row:
                        at = product.index(batch, group, clamped(row), panel * tile.width)
                        fetch_result(nest, at, tile.width)
                sums = code.allocate(tile.rows * tile.width, tile.dtype)
                tile.multiply(
                    code,
                    knobs,
                    depth,
                    lambda row, k: product.left(kernel, batch, group, clamped(row), k),
                    (panel_memory, start),
                    tile.part_of(start + count * panel_size, turn, depth) if prefetches else None,
                    lambda row, column, total: code.store(sums, row * tile.width + column, total),
                )
                with code.loop(least(rows - first_row, tile.rows)) as row:
                    at_row = code.let(first_row + row, rows)

                    def finish(column: Expr) -> None:
                        at = product.index(batch, group, at_row, panel * tile.width + column)
                        nest.store(at, code.load(sums, row * tile.width + column))

                    _for_columns(code, tile, panel, product.columns, finish)
    return True


def _for_columns(
    code: Code, tile: Tile, panel: Expr, columns: Size, write: Callable[[Expr], None]
) -> None:
    """`write` each column of `panel` that exists: in vectors, and the last few one by one."""
    present = (
        tile.width
        if same(columns % tile.width, 0)
        else least(columns - panel * tile.width, tile.width)
    )
    if isinstance(present, int):
        with code.unrolled(tile.vectors) as vector, code.vector(tile.lanes) as lane:
            write(vector * tile.lanes + lane)
        return
    with code.loop(present // tile.lanes) as vector, code.vector(tile.lanes) as lane:
        write(vector * tile.lanes + lane)
    if not same(columns % tile.lanes, 0):
        with code.loop(present % tile.lanes) as column:
            write(present // tile.lanes * tile.lanes + column)


def _blocks(product: Product, tile: Tile, cpu: Cpu, knobs: Knobs) -> tuple[Size, Size]:
    """How many blocks the rows and the columns fall into.

    A block of panels stays in the cache while rows stream past it. Threads get runs of blocks:
    of columns where the matrix is the larger operand, so that each reads only its share, and
    else of rows, so that each keeps its part of the image from layer to layer.
    """
    tiles, panels = ceil_div(product.rows, tile.rows), ceil_div(product.columns, tile.width)
    panel_bytes = max(estimate(product.depth), 1) * tile.width * tile.itemsize
    source_size = estimate(shape_of(product.left_source()))
    by_rows = source_size > estimate(shape_of(product.matrix))
    fitting = max(n for n in _BLOCKS if n == 1 or n * panel_bytes <= cpu.level2_bytes // 4)
    if not by_rows and source_size * tile.itemsize <= 2 * cpu.level2_bytes:
        fitting = 1  # the rows stay cached anyway, and each panel is prefetched during the last
    column_blocks = ceil_div(panels, knobs.choose("panel_block", fitting, _up_to(panels)))
    shares = knobs.choose("row_shares", cpu.cores if by_rows else 1, (1, cpu.cores))
    if shares == 1:
        column_blocks = least(ceil_div(column_blocks, cpu.cores) * cpu.cores, panels)
    tile_bytes = panel_bytes // tile.width * tile.rows
    fitting = max(n for n in _BLOCKS if n <= 32 or n * tile_bytes <= 2 * cpu.level2_bytes)
    if product.groups > 1:  # a cache line holds several groups' channels
        fitting = 8
    most_tiles = knobs.choose("tile_block", fitting, _up_to(tiles)) * shares
    return greatest(least(ceil_div(tiles, most_tiles) * shares, tiles), 1), greatest(
        column_blocks, 1
    )


def _up_to(count: Size) -> list[int]:
    return [n for n in _BLOCKS if not isinstance(count, int) or n < 2 * count]
