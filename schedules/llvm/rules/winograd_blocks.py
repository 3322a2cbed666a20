"""Winograd's three stages, a block of tiles at a time, so that their data stays in the cache."""

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.kernel.overwriting import allow_overwriting
from schedules.llvm.cpu import Cpu
from schedules.llvm.gemm.register_tile import Tile
from schedules.llvm.loops import share, tasks
from schedules.llvm.prefetch import outgrows_cache
from schedules.llvm.winograd.guard import Block, Guard, unpack_gains
from schedules.llvm.winograd.transforms import Planes, Transforms, source_of
from schedules.patterns.product import Product
from topi_ext.language.sizes import (
    Shape,
    Size,
    as_index,
    ceil_div,
    greatest,
    least,
    shape_of,
    volume,
)
from topi_ext.language.stage import Role, role_of

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 32)


def in_blocks(nest: Nest, knobs: Knobs) -> bool:
    if role_of(nest.stage) != Role.WINOGRAD:
        return False
    kernel, code, cpu = nest.kernel, nest.kernel.code, Cpu.of(nest.kernel.target)
    product = Product(source_of(nest.stage, 3))
    tile, weights = Tile.choose(product, cpu, knobs), kernel.stored(product.panels)
    kernel.stored(source_of(product.left_source(), 3))  # the image
    prefetches = knobs.choose("fetch_tiles", int(outgrows_cache(nest)), (0, 1))
    transforms = Transforms(nest, tile.lanes, bool(prefetches))
    plane_count, (depth,), rows = volume(product.batch), product.depth, product.rows
    channels, outputs = depth * product.groups, product.columns * product.groups
    groups, panels = ceil_div(rows, tile.rows), ceil_div(outputs, tile.width)
    group_block, panel_block = _block_sizes(product, tile, cpu, knobs)
    is_shared = panel_block < panels  # several tasks need each transformed tile
    shares = 1 if is_shared else cpu.cores
    row_blocks = greatest(least(ceil_div(groups, group_block * shares) * shares, groups), 1)
    turns = tile.turns(product, group_block, shares)

    gains = unpack_gains(transforms)

    def planes_of_task(width: int) -> Planes:
        size = plane_count * Planes.stride(group_block * tile.rows, width)
        return Planes(code.allocate(size, tile.dtype, "global"), group_block * tile.rows, width)

    if is_shared:
        guard = Guard(transforms, gains, kernel.workspace(rows, "int32"))
        memory = kernel.workspace(plane_count * Planes.stride(rows, channels), tile.dtype)
        spread = Planes(memory, rows, channels)
        with tasks(code, [rows], parallel=True) as (row,):
            guard.write_input(row, spread, row)
    blocks: Shape = [row_blocks, ceil_div(panels, panel_block)]
    with code.fused(blocks, tirx.ForKind.PARALLEL) as (row_block, column_block):
        first_group = code.let(share(groups, row_blocks, row_block))
        group_count = code.let(share(groups, row_blocks, row_block + 1) - first_group)
        first_row, first_panel = first_group * tile.rows, column_block * panel_block
        row_count = code.let(least(group_count * tile.rows, rows - first_row))
        panel_count = code.let(least(panel_block, panels - first_panel))
        if not is_shared:
            guard = Guard(transforms, gains, code.allocate(group_block * tile.rows, "int32"))
            spread = planes_of_task(channels)
            with code.loop(row_count) as row:
                guard.write_input(first_row + row, spread, row)
        sums, panel_size = (
            planes_of_task(panel_block * tile.width),
            volume(shape_of(product.panels)[-2:]),
        )
        first_slot = first_row if is_shared else 0
        block = Block(tile, spread, first_slot, row_count, weights, first_panel, panel_count, sums)
        direct_count = guard.count_direct(block)
        with (
            code.when(direct_count < row_count),
            code.loops([plane_count, panel_count, group_count]) as (plane, panel, group),
        ):
            first_channel = block.first_channel(product, panel)

            def left(row: Expr, k: Shape) -> Expr:
                at = first_slot + least(group * tile.rows + row, row_count - 1)
                return code.load(spread.memory, spread.at(plane, at, first_channel + k[0]))

            def store(row: Expr, column: Expr, total: Expr) -> None:
                at = sums.at(plane, group * tile.rows + row, panel * tile.width + column)
                code.store(sums.memory, at, total)

            def panel_start(step: Expr) -> Size:
                return (plane * panels + first_panel + step) * panel_size

            following = panel_start(
                tirx.Select(panel + 1 < panel_count, panel + 1, as_index(panels))
            )
            ahead = tile.panel_fetcher(code, (weights, following), [depth], group, turns)
            tile.multiply(
                code, knobs, [depth], left, (weights, code.let(panel_start(panel))), ahead, store
            )
        with code.when(direct_count > 0):
            guard.convolve_directly(block)
        first_column = first_panel * tile.width
        columns = least(panel_count * tile.width, outputs - first_column)
        with code.loop(row_count) as row:
            guard.write_output(first_row + row, first_column, columns, block, row)
    allow_overwriting(nest)
    return True


def _block_sizes(product: Product, tile: Tile, cpu: Cpu, knobs: Knobs) -> tuple[int, int]:
    """The groups of rows and the panels in one task.

    With many tiles a task takes a few through all three stages, and reads all the weights. With
    few, the weights are what is large, so a task takes all tiles and a few panels.
    """
    outputs = product.columns * product.groups
    panels, rows = ceil_div(outputs, tile.width), estimate(product.row_shape)
    plane_bytes = estimate(product.batch) * tile.itemsize
    if rows > product.columns:
        row_bytes = plane_bytes * (product.depth[0] * product.groups + outputs)
        groups, panel_block = max(cpu.level2_bytes // row_bytes // tile.rows, 4), panels
    else:
        groups = min(ceil_div(rows, tile.rows), 12)
        fitting = cpu.level2_bytes // 2 // (plane_bytes * groups * tile.rows * tile.width)
        even = [n for n in _COUNTS if n <= fitting and -panels % (n * cpu.cores) <= panels // 10]
        panel_block = max(even, default=1)
    return (
        knobs.choose("tile_block", groups, _COUNTS),
        knobs.choose("panel_block", panel_block, [panels, *(n for n in _COUNTS if n < panels)]),
    )
