"""Any matrix product, on the GEMM core, with its epilogue applied as the registers are stored.

Rows are gathered straight from their source, so a convolution stores no im2col matrix and no
padded image.
"""

from tvm import tirx
from tvm.ir import Expr

from schedules.cuda.gemm.arithmetics import instruction_for
from schedules.cuda.gemm.block_tile import QUAD, Tile
from schedules.cuda.gemm.core import Core, vector_width
from schedules.cuda.gemm.staging import in_place
from schedules.cuda.gemm.storing import store_run
from schedules.cuda.gemm.warp_core import WarpCore
from schedules.cuda.gemm.warp_tile import WarpTile
from schedules.cuda.gpu import Gpu
from schedules.cuda.launch import launch
from schedules.kernel.access import is_aligned_copy
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.product import PanelFormat, Product
from topi_ext.language.sizes import (
    Shape,
    ceil_div,
    least,
    ravel,
    shape_of,
    unravel,
    volume,
)
from topi_ext.scalars.arithmetic import add


def in_tiles(nest: Nest, knobs: Knobs) -> bool:
    product = Product.of(nest.stage)
    if product is None or product.types.total == "bool":
        return False
    kernel, code = nest.kernel, nest.kernel.code
    gpu = Gpu.of(kernel.target)
    dtype = product.types.total
    depth = volume(product.depth)
    tile = tile_for(product, gpu, knobs)
    splits = knobs.choose("splits", *tile.splits(product, gpu))
    steps = ceil_div(depth, splits * tile.depth)
    results = volume(nest.shape)
    parts = kernel.workspace(splits * results, dtype) if splits > 1 else None
    panel_format = format_of(tile)
    packed = product.packed(panel_format)
    panel_memory = kernel.stored(packed)
    panels = ceil_div(product.columns, tile.columns)
    # Blocks that run together share their rows, which are the operand that outgrows the cache.
    blocks = [*product.batch, product.groups, splits, ceil_div(product.rows, tile.rows), panels]
    with launch(code, blocks, tile.threads) as ((*batch, group, split, band, panel), thread):
        terms = panel_format.terms
        width = terms if isinstance(tile, WarpTile) else _rows_width(nest, product)
        given = in_place(kernel, product.left_operand, terms) if terms > 1 else None

        def left(row: Expr, run: Expr, lane: Expr) -> Expr:
            """A term of the `run`th `width` of them."""
            *outer, inner = unravel(run, [*product.depth[:-1], product.depth[-1] // width])
            at = least(band * tile.rows + row, product.rows - 1)  # the last band repeats a row
            return product.left(kernel, batch, group, at, [*outer, inner * width + lane], given)

        def right(column: Expr, run: Expr, lane: Expr) -> Expr:
            number = ravel([*batch, group, panel], shape_of(packed)[: len(batch) + 2])
            line = (number * (depth // terms) + run) * tile.columns
            return code.load(panel_memory, (line + column) * terms + lane)

        core: Core | WarpCore
        if isinstance(tile, WarpTile):
            core = WarpCore(code, tile, product.types, thread, depth // terms)
            totals = core.multiply(left, right, split * steps, steps)
        else:
            core = Core(code, tile, dtype, thread, depth)
            totals = core.multiply(
                lambda row, k, lane: left(row, k // width, lane),
                width,
                right,
                vector_width(product.types.right),
                split * steps,
                steps,
            )
        with core.runs() as run:
            at_row, first = band * tile.rows + run.row, panel * tile.columns + run.column

            def index(lane: Expr) -> Shape:
                return product.index(batch, group, at_row, first + lane)

            def result(lane: Expr) -> Expr:
                total = code.load(totals, run.slot(lane))
                return nest.epilogue(index(lane), total) if parts is None else total

            def position(lane: Expr) -> Expr:
                if parts is None:
                    return nest.position(index(lane))
                return split * results + ravel(index(lane), nest.shape)

            with code.when(at_row < product.rows):
                memory = nest.memory if parts is None else parts
                store_run(code, memory, position, result, first, product.columns, run.count)
    if parts is not None:
        _add_parts(nest, parts, splits, gpu)
    return True


def tile_for(product: Product, gpu: Gpu, knobs: Knobs) -> Tile | WarpTile:
    """On tensor cores, if the GPU has an instruction for the product's types."""
    row = instruction_for(product, gpu)
    return (row and WarpTile.choose(product, row, gpu, knobs)) or Tile.choose(product, gpu, knobs)


def format_of(tile: Tile | WarpTile) -> PanelFormat:
    return PanelFormat(tile.columns, tile.instruction.terms if isinstance(tile, WarpTile) else 1)


def _rows_width(nest: Nest, product: Product) -> int:
    """How many terms of a row one load can fetch."""
    code = nest.kernel.code
    inner = product.depth[-1]
    if (
        min(map(vector_width, product.types)) == 1
        or not isinstance(inner, int)
        or inner % QUAD
        or not inner
    ):
        return 1
    batch = [code.index(n) for n in product.batch]
    k = [code.index(n) for n in product.depth[:-1]]
    group, row, lane = code.index(product.groups), code.index(product.rows), code.index(QUAD)
    value = product.left(
        nest.kernel, batch, group, row, [*k, code.index(inner // QUAD) * QUAD + lane]
    )
    return QUAD if is_aligned_copy(value, lane, QUAD) else 1


def _add_parts(nest: Nest, parts: tirx.Buffer, splits: int, gpu: Gpu) -> None:
    """In a kernel of its own and a fixed order, so that each run gives the same bits."""
    code = nest.kernel.code
    results = volume(nest.shape)
    with launch(code, [ceil_div(results, gpu.block)], gpu.block) as ((block,), thread):
        position = block * gpu.block + thread
        with code.when(position < results):
            total = code.allocate(1, str(parts.dtype))
            code.store(total, 0, code.load(parts, position))
            with code.unrolled(splits - 1) as split:
                code.store(
                    total,
                    0,
                    add(code.load(total, 0), code.load(parts, (split + 1) * results + position)),
                )
            nest.store(unravel(position, nest.shape), code.load(total, 0))
