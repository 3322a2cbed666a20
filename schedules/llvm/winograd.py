"""Winograd's three stages, a block of tiles at a time, so that their data stays in the cache."""

from dataclasses import dataclass

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel import Kernel, Nest
from schedules.knobs import Knobs
from schedules.llvm.cpu import CACHE_LINE, Cpu
from schedules.llvm.loops import estimate, share, tasks, vector_start, vector_width
from schedules.llvm.tile import Tile
from schedules.products import Product
from topi_ext.sizes import Shape, Size, ceil_div, greatest, least, shape_of, unravel
from topi_ext.stage import Role, key_of, role_of

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 32)


@dataclass(frozen=True)
class _Planes:
    """One (tiles, channels) matrix for each position in a tile."""

    memory: tirx.Buffer
    side: int
    tiles: Size
    channels: int

    @staticmethod
    def stride(tiles: Size, channels: int) -> Size:
        return tiles * channels + CACHE_LINE // 4  # so that the planes fall in different cache sets

    def at(self, plane: Size, tile: Size, channel: Size) -> Size:
        return plane * self.stride(self.tiles, self.channels) + tile * self.channels + channel


def in_blocks(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.WINOGRAD:
        return False
    kernel, code, cpu = nest.kernel, nest.kernel.code, Cpu.of(nest.kernel.target)
    product = Product(_source(_source(_source(nest.stage))))
    tile, weights = Tile.choose(product, cpu, knobs), kernel.stored(product.panels)
    (side, _), (channels,), rows = product.batch, product.depth, product.rows
    groups, panels = ceil_div(rows, tile.rows), ceil_div(product.columns, tile.width)
    group_block, panel_block = _block_sizes(product, tile, cpu, knobs)
    column_blocks, is_shared = ceil_div(panels, panel_block), panel_block < panels
    shares = 1 if is_shared else cpu.cores
    row_blocks = greatest(least(ceil_div(groups, group_block * shares) * shares, groups), 1)
    kernel.stored(_source(_source(_source(product.left_source()))))

    def planes(tiles: Size, width: int, whole: bool = False) -> _Planes:
        size = side * side * _Planes.stride(tiles, width)
        memory = (
            kernel.workspace(size, tile.dtype)
            if whole
            else code.allocate(size, tile.dtype, "global")
        )
        return _Planes(memory, side, tiles, width)

    if is_shared:  # several tasks need each transformed tile
        spread = planes(rows, channels, whole=True)
        with tasks(code, [rows], parallel=True) as (row,):
            _transform_input(kernel, product, spread, row, row, tile.lanes)
    with code.fused([row_blocks, column_blocks], tirx.ForKind.PARALLEL) as (
        row_block,
        column_block,
    ):
        first_group = code.let(share(groups, row_blocks, row_block))
        group_count = code.let(share(groups, row_blocks, row_block + 1) - first_group)
        first_row, first_panel = first_group * tile.rows, column_block * panel_block
        row_count = code.let(least(group_count * tile.rows, rows - first_row))
        panel_count = code.let(least(panel_block, panels - first_panel))
        if not is_shared:
            spread = planes(group_block * tile.rows, channels)
            with code.loop(row_count) as row:
                _transform_input(kernel, product, spread, first_row + row, row, tile.lanes)
        sums = planes(group_block * tile.rows, panel_block * tile.width)
        with code.loops([side * side, panel_count, group_count]) as (plane, panel, group):
            panel_size = channels * tile.width
            start = code.let((plane * panels + first_panel + panel) * panel_size)
            skipped = tirx.Select(panel + 1 < panel_count, 0 * panel_count, panels - panel_count)

            def left(row: Expr, k: Shape) -> Expr:
                at = least(group * tile.rows + row, row_count - 1) + (first_row if is_shared else 0)
                return code.load(spread.memory, spread.at(plane, at, k[0]))

            def store(row: Expr, column: Expr, total: Expr) -> None:
                at = sums.at(plane, group * tile.rows + row, panel * tile.width + column)
                code.store(sums.memory, at, total)

            ahead = code.let(tile.part_of(start + (1 + skipped) * panel_size, group, [channels]))
            tile.multiply(code, knobs, [channels], left, (weights, start), ahead, store)
        first_column = first_panel * tile.width
        columns = least(panel_count * tile.width, product.columns - first_column)
        with code.loop(row_count) as row, code.loop(columns // tile.lanes) as vector:
            where = first_row + row, first_column + vector * tile.lanes
            _transform_output(nest, product, sums, where, (row, vector * tile.lanes), tile.lanes)
    return True


def _block_sizes(product: Product, tile: Tile, cpu: Cpu, knobs: Knobs) -> tuple[int, int]:
    """The groups of rows and the panels in one task.

    With many tiles a task takes a few through all three stages, and reads all the weights. With
    few, the weights are what is large, so a task takes all tiles and a few panels.
    """
    panels, rows = ceil_div(product.columns, tile.width), estimate(product.row_shape)
    plane_bytes = estimate(product.batch) * tile.itemsize
    if rows > product.columns:
        row_bytes = plane_bytes * (product.depth[0] + product.columns)
        groups, panel_block = max(cpu.level2_bytes // row_bytes // tile.rows, 4), panels
    else:
        groups = min(ceil_div(rows, tile.rows), 12)
        fitting = cpu.level2_bytes // 2 // (plane_bytes * groups * tile.rows * tile.width)
        even = [n for n in _COUNTS if n <= fitting and panels % (n * cpu.cores) == 0]
        panel_block = max(even, default=1)
    return (
        knobs.choose("tile_block", groups, _COUNTS),
        knobs.choose("panel_block", panel_block, [panels, *(n for n in _COUNTS if n < panels)]),
    )


def _transform_input(
    kernel: Kernel, product: Product, spread: _Planes, tile: Expr, slot: Expr, lanes: int
) -> None:
    code, side, across = kernel.code, spread.side, product.left_source()
    down, patches = _source(across), _source(_source(across))
    where = [
        code.let(i, size)
        for i, size in zip(unravel(tile, product.row_shape), product.row_shape, strict=True)
    ]
    width = vector_width(spread.channels, lanes, lanes)
    with code.loop(ceil_div(spread.channels, width)) as step:
        start = vector_start(code, step, width, spread.channels)
        line, half = (
            code.allocate(side * width, product.dtype),
            code.allocate(side * side * width, product.dtype),
        )
        with code.loop(side) as j:
            with code.unrolled(side) as i, code.vector(width) as lane:
                code.store(
                    line, i * width + lane, kernel.value(patches, [i, j, *where, start + lane])
                )
            for i in range(side):
                with code.vector(width) as lane:
                    given = {key_of(patches): lambda at: code.load(line, at[0] * width + lane)}
                    value = kernel.value(down, [i, j, *where, start + lane], given)
                    code.store(half, (i * side + j) * width + lane, value)
        with code.loop(side) as i:
            for j in range(side):
                with code.vector(width) as lane:
                    given = {
                        key_of(down): lambda at: code.load(half, (i * side + at[1]) * width + lane)
                    }
                    value = kernel.value(across, [i, j, *where, start + lane], given)
                    code.store(spread.memory, spread.at(i * side + j, slot, start + lane), value)


def _transform_output(
    nest: Nest,
    product: Product,
    sums: _Planes,
    where: tuple[Expr, Expr],
    slot: tuple[Expr, Expr],
    lanes: int,
) -> None:
    """One vector of channels of one tile. `where` is (tile, channel), and `slot` that in `sums`."""
    kernel, code, side = nest.kernel, nest.kernel.code, sums.side
    across, down, size = _source(nest.stage), _source(_source(nest.stage)), side - 2
    n, y, x = (code.let(i) for i in unravel(where[0], product.row_shape))
    _, height, width, _ = shape_of(nest.stage)
    half, line = (
        code.allocate(size * side * lanes, product.dtype),
        code.allocate(size * lanes, product.dtype),
    )
    with code.loop(side) as j:
        for i in range(size):
            with code.vector(lanes) as lane:

                def read(at: Shape) -> Expr:
                    return code.load(
                        sums.memory, sums.at(at[0] * side + j, slot[0], slot[1] + lane)
                    )

                value = kernel.value(down, [i, j, n, y, x, 0], {key_of(product.stage): read})
                code.store(half, (i * side + j) * lanes + lane, value)
    with code.loop(least(size, height - y * size)) as i:
        for j in range(size):
            with code.vector(lanes) as lane:
                given = {
                    key_of(down): lambda at: code.load(half, (i * side + at[1]) * lanes + lane)
                }
                code.store(line, j * lanes + lane, kernel.value(across, [i, j, n, y, x, 0], given))
        with code.unrolled(size) as j, code.when(x * size + j < width), code.vector(lanes) as lane:
            at = [n, y * size + i, x * size + j, where[1] + lane]
            nest.store(at, code.load(line, j * lanes + lane))


def _source(stage: te.Tensor) -> te.Tensor:
    return stage.op.input_tensors[0]
