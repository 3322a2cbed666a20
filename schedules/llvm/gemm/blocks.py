"""How a product is cut into blocks that fit the cache, and how threads share those."""

from dataclasses import dataclass
from typing import Any

from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.llvm.cpu import Cpu
from schedules.llvm.gemm.register_tile import Tile
from schedules.patterns.product import Product
from topi_ext.language.sizes import Shape, Size, ceil_div, greatest, least, shape_of

_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
_SHALLOWEST_CHUNK = 128
_DEEPEST_PANEL = 32_768  # a deeper one outgrows any cache


@dataclass(frozen=True)
class Blocks:
    """A block of panels stays in the cache while a block of tiles streams past it.

    Threads get runs of blocks: of columns where the matrix is the larger operand, so that each
    reads only its share, and else of rows, so that each keeps its part of the image from layer to
    layer. Where even a few panels are too deep for the cache, the depth is taken in chunks.
    """

    rows: Any
    columns: Any
    # With `chunk`, the depth: the last of these and the first of those split an axis.
    chunks: list[Any]
    chunk: list[Any]
    turns: int  # about how many tiles a block has

    @classmethod
    def choose(cls, product: Product, tile: Tile, cpu: Cpu, knobs: Knobs) -> "Blocks":
        tiles, panels = ceil_div(product.rows, tile.rows), ceil_div(product.columns, tile.width)
        source_size = estimate(shape_of(product.left_source()))
        by_rows = source_size > estimate(shape_of(product.matrix))
        rows_stay_cached = not by_rows and source_size * tile.itemsize <= 2 * cpu.level2_bytes
        chunks, chunk = _split(product, tile, cpu, knobs, rows_stay_cached)
        is_chunked = estimate(chunks) > 1
        panel_bytes = (
            max(estimate(product.depth) // estimate(chunks), 1) * tile.width * tile.itemsize
        )
        fitting = max(n for n in _COUNTS if n == 1 or n * panel_bytes <= cpu.level2_bytes // 4)
        if rows_stay_cached and not is_chunked:
            fitting = 1  # each panel is prefetched during the last
        columns = ceil_div(panels, knobs.choose("panel_block", fitting, _up_to(panels)))
        by_rows |= is_chunked and estimate([panels]) < cpu.cores  # too few columns to go round
        shares = knobs.choose("row_shares", cpu.cores if by_rows else 1, (1, cpu.cores))
        if shares == 1:
            columns = least(ceil_div(columns, cpu.cores) * cpu.cores, panels)
        tile_bytes = panel_bytes // tile.width * tile.rows
        fitting = max(n for n in _COUNTS if n <= 32 or n * tile_bytes <= 2 * cpu.level2_bytes)
        if product.groups > 1:  # a cache line holds several groups' channels
            fitting = 8
        most_tiles = knobs.choose("tile_block", fitting, _up_to(tiles)) * shares
        rows = least(ceil_div(tiles, most_tiles) * shares, tiles)
        turns = tile.turns(product, most_tiles // shares, shares)
        return cls(greatest(rows, 1), greatest(columns, 1), chunks, chunk, turns)

    def term(self, chunk: Shape, k: Shape) -> list[Any]:
        """The index into the whole depth."""
        return [*chunk[:-1], chunk[-1] * self.chunk[0] + k[0], *k[1:]]


def _split(
    product: Product, tile: Tile, cpu: Cpu, knobs: Knobs, rows_stay_cached: bool
) -> tuple[list[Any], list[Any]]:
    depth = product.depth
    splits = {estimate(depth): ([1], depth)}
    is_static = all(isinstance(n, int) for n in depth)
    if not is_static and estimate(depth[1:]) >= _SHALLOWEST_CHUNK:
        # An empty depth still takes one chunk, which writes the zeros.
        splits[estimate(depth[1:])] = [greatest(depth[0], 1)], [least(depth[0], 1), *depth[1:]]
    for axis, size in enumerate(depth if is_static else ()):
        for parts in (n for n in range(1, size + 1) if size % n == 0):
            chunk = [size // parts, *depth[axis + 1 :]]
            if estimate(chunk) >= _SHALLOWEST_CHUNK:
                splits.setdefault(estimate(chunk), ([*depth[:axis], parts], chunk))
    fitting = cpu.level2_bytes // 4 // (tile.width * tile.itemsize)  # for one panel
    is_deep = estimate(depth) > (2 * fitting if rows_stay_cached else fitting // 2)
    is_reused = estimate(product.row_shape) > 2 * tile.rows
    best = min(splits, key=lambda n: max(n, fitting // 4) / max(min(n, fitting // 4), 1))
    is_split = (is_deep and is_reused) or estimate(depth) >= _DEEPEST_PANEL
    return splits[knobs.choose("chunk", best if is_split else estimate(depth), splits)]


def _up_to(count: Size) -> list[int]:
    return [n for n in _COUNTS if not isinstance(count, int) or n < 2 * count]
