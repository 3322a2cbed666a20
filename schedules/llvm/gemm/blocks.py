"""How a product is cut into blocks that fit the cache, and how threads share those."""

from dataclasses import dataclass

from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.llvm.cpu import Cpu
from schedules.llvm.gemm.register_tile import Tile
from schedules.patterns.product import Product
from topi_ext.language.sizes import Shape, Size, ceil_div, greatest, least, shape_of

_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
_SHALLOWEST_CHUNK = 128
_DEEPEST_PANEL = 32_768  # a deeper one outgrows any cache
_PANELS_SHARE = 4  # a block of panels takes one part in this many of the second-level cache
_ROWS_CACHES = 2  # rows of this many times that cache's size are still near, in the next one
_FAR_CORE_COST = 2  # of a byte from another core's cache, over one that was prefetched
_FEWEST_TILES = 32  # in a block, to pay for fetching its panels
_TILES_OF_A_GROUP = 8  # few, since a cache line holds several groups' channels


@dataclass(frozen=True)
class Blocks:
    """A block of panels stays in the cache while a block of tiles streams past it.

    Threads get runs of blocks: of columns where the matrix is far larger than the image, so that
    each reads only its share, and else of rows, so that each keeps its part of the image from layer
    to layer. Where even a few panels are too deep for the cache, the depth is taken in chunks.
    """

    rows: Size
    columns: Size
    # With `chunk`, the depth: the last of these and the first of those split an axis.
    chunks: list[Size]
    chunk: list[Size]
    tiles_per_block: int  # roughly

    @classmethod
    def choose(cls, product: Product, tile: Tile, cpu: Cpu, knobs: Knobs) -> "Blocks":
        tiles = ceil_div(product.rows, tile.rows)
        panels = ceil_div(product.columns, tile.width)
        left_bytes = estimate(shape_of(product.left_source())) * tile.left_itemsize
        matrix_bytes = estimate(shape_of(product.matrix)) * tile.right_itemsize
        by_rows = _worth_of_own_rows(product, tile, left_bytes) > matrix_bytes
        rows_stay_cached = left_bytes <= min(matrix_bytes, _ROWS_CACHES * cpu.level2_bytes)
        chunks, chunk = _split(product, tile, cpu, knobs, rows_stay_cached)
        is_chunked = estimate(chunks) > 1
        chunk_depth = max(estimate(product.depth) // estimate(chunks), 1)

        panel_bytes = chunk_depth * tile.width * tile.right_itemsize
        fitting = _most_within(cpu.level2_bytes // _PANELS_SHARE, panel_bytes)
        # AMX gathers a tile's rows, once for all the panels of a block.
        if rows_stay_cached and not is_chunked and not tile.instruction.is_for_matrices:
            fitting = 1  # each panel is prefetched during the last
        columns = ceil_div(panels, knobs.choose("panel_block", fitting, _up_to(panels)))
        by_rows |= is_chunked and estimate([panels]) < cpu.cores  # too few columns to go round
        factors = [n for n in range(1, cpu.cores + 1) if cpu.cores % n == 0]
        shares = knobs.choose("row_shares", cpu.cores if by_rows else 1, factors)
        if (across := cpu.cores // shares) > 1:
            columns = least(ceil_div(columns, across) * across, panels)

        tile_bytes = chunk_depth * tile.rows * tile.left_itemsize
        fitting = max(_most_within(_ROWS_CACHES * cpu.level2_bytes, tile_bytes), _FEWEST_TILES)
        if product.groups > 1:
            fitting = _TILES_OF_A_GROUP
        most_tiles = knobs.choose("tile_block", fitting, _up_to(tiles))
        rows = least(ceil_div(tiles, most_tiles * shares) * shares, tiles)
        per_block = tile.tiles_per_block(product, most_tiles, shares)
        return cls(greatest(rows, 1), greatest(columns, 1), chunks, chunk, per_block)

    def term(self, chunk: Shape, k: Shape) -> list[Size]:
        """The index into the whole depth."""
        return [*chunk[:-1], chunk[-1] * self.chunk[0] + k[0], *k[1:]]


def _worth_of_own_rows(product: Product, tile: Tile, left_bytes: int) -> int:
    """The bytes of weights that a thread would sooner read than take rows from another core."""
    result_bytes = estimate([*product.batch, *product.row_shape, product.columns]) * product.groups
    return _FAR_CORE_COST * (left_bytes + result_bytes * tile.left_itemsize)


def _split(
    product: Product, tile: Tile, cpu: Cpu, knobs: Knobs, rows_stay_cached: bool
) -> tuple[list[Size], list[Size]]:
    depth = product.depth
    splits = {estimate(depth): ([1], depth)}
    is_static = all(isinstance(n, int) for n in depth)
    if not is_static and estimate(depth[1:]) >= _SHALLOWEST_CHUNK:
        # An empty depth still takes one chunk, which writes the zeros.
        splits[estimate(depth[1:])] = [greatest(depth[0], 1)], [least(depth[0], 1), *depth[1:]]
    for axis, size in enumerate(depth if is_static else ()):
        for parts in (n for n in range(1, size + 1) if size % n == 0):
            chunk = [size // parts, *depth[axis + 1 :]]
            has_whole_steps = not (
                chunk[-1] % tile.instruction.terms or estimate(chunk) % tile.depth_step
            )
            if estimate(chunk) >= _SHALLOWEST_CHUNK and has_whole_steps:
                splits.setdefault(estimate(chunk), ([*depth[:axis], parts], chunk))
    # The depth of a panel that fills the room of a whole block.
    fitting = cpu.level2_bytes // _PANELS_SHARE // (tile.width * tile.right_itemsize)
    # A whole panel lies beside the rows and the next panel, and may spill only to a fast level.
    deepest_whole = fitting * 2 if cpu.has_fast_level3 else fitting * 3 // 2
    is_deep = estimate(depth) > (deepest_whole if rows_stay_cached else fitting // 2)
    is_reused = estimate(product.row_shape) > 2 * tile.rows
    ideal = fitting // 4  # so that a block has four panels
    best = min(splits, key=lambda n: max(n, ideal) / max(min(n, ideal), 1))
    is_split = (is_deep and is_reused) or estimate(depth) >= _DEEPEST_PANEL
    return splits[knobs.choose("chunk", best if is_split else estimate(depth), splits)]


def _up_to(count: Size) -> list[int]:
    return [n for n in _COUNTS if not isinstance(count, int) or n < 2 * count]


def _most_within(room: int, each: int) -> int:
    return max(n for n in _COUNTS if n == 1 or n * each <= room)
