"""Winograd's three stages, a block of tiles at a time, so that their data stays in the cache."""

from functools import partial
from typing import NamedTuple

from tvm import tirx

from schedules.instructions import SHORTS, instruction_for
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.kernel.overwriting import allow_overwriting
from schedules.llvm.cpu import Cpu
from schedules.llvm.gemm.register_tile import Tile
from schedules.llvm.loops import share, tasks
from schedules.llvm.prefetch import result_is_far
from schedules.llvm.winograd.block import Block
from schedules.llvm.winograd.cost import can_run, has_whole_vectors
from schedules.llvm.winograd.guard import Guard, has_gains, unpack_gains
from schedules.llvm.winograd.late_weights import multiply_late
from schedules.llvm.winograd.planes import Planes
from schedules.llvm.winograd.transforms import Transforms
from schedules.patterns.product import Product
from schedules.patterns.winograd_stages import WinogradStages
from topi_ext.language.sizes import (
    Shape,
    ceil_div,
    greatest,
    least,
    shape_of,
    volume,
)

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_SUM_BYTES = 4
_FEWEST_GROUPS = 4  # in a task that reads all the weights, to pay for that
_FEWEST_GROUPS_OF_A_CORE = 2  # with fewer, it would only wait for the weights
_MOST_GROUPS = 12  # in a task that takes a few panels
_PASSING_COST = 3  # of a byte that one core writes and another reads, over a byte of weights
_COLUMNS_TO_REPAY_TRANSFORM = 128
_PANELS_FOR_EACH_IDLE = 10  # blocks that go round the cores less evenly than this are not taken


class _Task(NamedTuple):
    groups: int  # of a register tile's rows
    panels: int


def in_blocks(nest: Nest, knobs: Knobs) -> bool:
    stages = WinogradStages.of(nest.stage)
    cpu = Cpu.of(nest.kernel.target)
    if stages is None or not _is_for_this_rule(stages, cpu):
        return False
    kernel, code = nest.kernel, nest.kernel.code
    product = stages.product
    tile = Tile.choose(product, instruction_for(product, cpu, knobs), cpu, knobs)
    if tile.panel_format != product.panel_format:
        return False
    weights = kernel.stored(product.panels)
    # A vector of folded channels can be read in place only if it lies in one pixel.
    is_in_place = volume(stages.tiling.phases) == 1 or shape_of(stages.image)[-1] % tile.lanes == 0
    kernel.stored(stages.pixels if is_in_place else stages.folded)
    # Its pixels lie as its results do.
    prefetches = knobs.choose("fetch_tiles", int(result_is_far(nest)), (0, 1))
    transforms = Transforms(nest, stages, tile.lanes, bool(prefetches))
    rows = product.rows
    channels = product.depth[0] * product.groups
    outputs = product.columns * product.groups
    groups = ceil_div(rows, tile.rows)
    panels = ceil_div(outputs, tile.width)
    group_block, panel_block = _block_sizes(stages, tile, cpu, knobs)
    takes_all_panels = panel_block >= panels
    is_shared = not takes_all_panels and not _makes_own_tiles(panel_block, stages, tile, cpu)
    shares = cpu.cores if takes_all_panels else 1
    row_blocks = greatest(least(ceil_div(groups, group_block * shares) * shares, groups), 1)
    gains = unpack_gains(transforms)

    def planes_of_task(width: int, dtype: str) -> Planes:
        allocate = partial(code.allocate, scope="global")
        return Planes.of(allocate, volume(product.batch), group_block * tile.rows, width, dtype)

    if is_shared:
        guard = Guard(transforms, gains, kernel.workspace(rows, "int32"))
        spread = Planes.of(kernel.workspace, volume(product.batch), rows, channels, tile.types.left)
        with tasks(code, [rows], parallel=True) as (row,):
            guard.write_input(row, spread, row)
    blocks: Shape = [row_blocks, ceil_div(panels, panel_block)]
    with code.fused(blocks, tirx.ForKind.PARALLEL) as (row_block, column_block):
        first_group = code.let(share(groups, row_blocks, row_block))
        group_count = code.let(share(groups, row_blocks, row_block + 1) - first_group)
        first_row = first_group * tile.rows
        first_panel = column_block * panel_block
        row_count = code.let(least(group_count * tile.rows, rows - first_row))
        panel_count = code.let(least(panel_block, panels - first_panel))
        if not is_shared:
            guard = Guard(transforms, gains, code.allocate(group_block * tile.rows, "int32"))
            spread = planes_of_task(channels, tile.types.left)
            with code.loop(row_count) as row:
                guard.write_input(first_row + row, spread, row)
        sums = planes_of_task(panel_block * tile.width, "float32")
        first_slot = first_row if is_shared else 0
        block = Block(
            stages,
            tile,
            first_row,
            spread,
            first_slot,
            row_count,
            weights,
            first_panel,
            panel_count,
            sums,
        )
        direct_count = guard.count_direct(block)
        with code.when(direct_count < row_count):
            if stages.is_late:
                multiply_late(block, kernel, knobs, group_count)
            else:
                typical = tile.tiles_per_block(product, group_block, shares)
                block.multiply(kernel, knobs, group_count, typical)
        with code.when(direct_count > 0):
            guard.convolve_directly(block)
        first_column = first_panel * tile.width
        columns = least(panel_count * tile.width, outputs - first_column)
        with code.loop(row_count) as row:
            guard.write_output(first_row + row, first_column, columns, block, row)
    allow_overwriting(nest)
    return True


def _is_for_this_rule(stages: WinogradStages, cpu: Cpu) -> bool:
    product = stages.product
    if not stages.is_integer:
        return can_run(product, cpu, product.depth[0]) and has_gains(product)
    return product.types == SHORTS and has_whole_vectors(product, cpu, product.depth[0])


def _block_sizes(stages: WinogradStages, tile: Tile, cpu: Cpu, knobs: Knobs) -> _Task:
    product = stages.product
    rows = estimate(product.row_shape)
    panels = ceil_div(product.columns * product.groups, tile.width)
    for_many = _Task(_groups_for_all_panels(product, tile, cpu), panels)
    for_few = _for_few_tiles(stages, tile, cpu, panels)
    fills_cores = cpu.cores > 1 and rows >= cpu.cores * _FEWEST_GROUPS_OF_A_CORE * tile.rows
    has_many_tiles = rows * (_PASSING_COST if fills_cores else 1) > product.columns
    default = for_many if has_many_tiles else for_few
    panel_counts = [panels, for_few.panels, *(n for n in _COUNTS if n < panels)]
    return _Task(
        knobs.choose("tile_block", default.groups, [*_COUNTS, for_many.groups, for_few.groups]),
        knobs.choose("panel_block", default.panels, panel_counts),
    )


def _groups_for_all_panels(product: Product, tile: Tile, cpu: Cpu) -> int:
    """With many tiles, a task takes a few through all three stages, and reads all the weights."""
    row_bytes = product.depth[0] * tile.left_itemsize + product.columns * _SUM_BYTES
    row_bytes *= estimate(product.batch) * product.groups
    return int(max(cpu.level2_bytes // row_bytes // tile.rows, _FEWEST_GROUPS))


def _for_few_tiles(stages: WinogradStages, tile: Tile, cpu: Cpu, panels: int) -> _Task:
    """With few tiles the weights are what is large, so each task reads only some of them."""
    product = stages.product
    groups = min(max(ceil_div(estimate(product.row_shape), tile.rows), 1), _MOST_GROUPS)
    panel_bytes = estimate(product.batch) * groups * tile.rows * tile.width * _SUM_BYTES
    own = ceil_div(panels, cpu.cores)
    if _makes_own_tiles(own, stages, tile, cpu) and own * panel_bytes <= 2 * cpu.level2_bytes:
        return _Task(groups, own)
    fitting = cpu.level2_bytes // 2 // panel_bytes
    idle = panels // _PANELS_FOR_EACH_IDLE
    even = [n for n in _COUNTS if n <= fitting and -panels % (n * cpu.cores) <= idle]
    return _Task(groups, max(even, default=1))


def _makes_own_tiles(panels: int, stages: WinogradStages, tile: Tile, cpu: Cpu) -> bool:
    """Whether a task of so many `panels` transforms every tile, so that none changes cores."""
    product = stages.product
    columns = panels * tile.width
    is_a_cores_share = cpu.cores > 1 and columns * cpu.cores >= product.columns * product.groups
    is_costly = stages.is_integer or stages.tiling.stride > 1  # it rounds them, or gathers phases
    cost = cpu.side_work_cost * product.groups * (2 if is_costly else 1)
    return bool(is_a_cores_share and columns >= _COLUMNS_TO_REPAY_TRANSFORM * cost)
