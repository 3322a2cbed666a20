"""Any matrix product, on the GEMM core, with its epilogue applied as the registers are stored.

Rows are gathered straight from their source, so a convolution stores no im2col matrix and no
padded image.
"""

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, Var

from schedules.cuda.gemm.block_tile import QUAD, Tile
from schedules.cuda.gemm.core import Core, vector_width
from schedules.cuda.gpu import Gpu
from schedules.cuda.launch import launch
from schedules.kernel.access import is_aligned_copy, uses
from schedules.kernel.code import Code, nodes_in, substituted
from schedules.kernel.inlining import is_branch
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.product import PanelFormat, Product
from topi_ext.language.expressions import mapped
from topi_ext.language.sizes import (
    Shape,
    Size,
    ceil_div,
    least,
    ravel,
    same,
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
    tile = Tile.choose(product, gpu, knobs)
    splits = knobs.choose("splits", *tile.splits(product, gpu))
    steps = ceil_div(depth, splits * tile.depth)
    results = volume(nest.shape)
    parts = kernel.workspace(splits * results, dtype) if splits > 1 else None
    packed = product.packed(PanelFormat(tile.columns))
    panel_memory = kernel.stored(packed)
    panels = ceil_div(product.columns, tile.columns)
    # Blocks that run together share their rows, which are the operand that outgrows the cache.
    blocks = [*product.batch, product.groups, splits, ceil_div(product.rows, tile.rows), panels]
    with launch(code, blocks, tile.threads) as ((*batch, group, split, band, panel), thread):
        width = _rows_width(nest, product)

        def left(row: Expr, k: Expr, lane: Expr) -> Expr:
            *outer, inner = unravel(k // width, [*product.depth[:-1], product.depth[-1] // width])
            at = least(band * tile.rows + row, product.rows - 1)  # the last band repeats a row
            return product.left(kernel, batch, group, at, [*outer, inner * width + lane])

        def right(column: Expr, k: Expr, lane: Expr) -> Expr:
            number = ravel([*batch, group, panel], shape_of(packed)[: len(batch) + 2])
            return code.load(panel_memory, (number * depth + k) * tile.columns + column + lane)

        core = Core(code, tile, dtype, thread, depth)
        totals = core.multiply(
            left, width, right, vector_width(product.types.right), split * steps, steps
        )
        with core.quads() as (row, column, slot):
            at_row, first = band * tile.rows + row, panel * tile.columns + column

            def index(lane: Expr) -> Shape:
                return product.index(batch, group, at_row, first + lane)

            def result(lane: Expr) -> Expr:
                total = code.load(totals, slot + lane)
                return nest.epilogue(index(lane), total) if parts is None else total

            def position(lane: Expr) -> Expr:
                if parts is None:
                    return nest.position(index(lane))
                return split * results + ravel(index(lane), nest.shape)

            with code.when(at_row < product.rows):
                memory = nest.memory if parts is None else parts
                _store_quad(code, memory, position, result, first, product.columns)
    if parts is not None:
        _add_parts(nest, parts, splits, gpu)
    return True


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


def _store_quad(
    code: Code,
    memory: tirx.Buffer,
    position: Callable[[Expr], Expr],
    result: Callable[[Expr], Expr],
    first: Expr,
    columns: Size,
) -> None:
    lane = code.index(QUAD)
    dtype = str(memory.dtype)
    is_whole = same(columns % QUAD, 0) and vector_width(dtype) == QUAD
    if not (is_whole and is_aligned_copy(code.load(memory, position(lane)), lane, QUAD)):
        with code.unrolled(QUAD) as lane, code.when(first + lane < columns):
            code.store(memory, position(lane), result(lane))
        return
    with code.when(first < columns):
        value = _with_quad_loads(code, result(lane), lane)
        quad = code.allocate(QUAD, dtype)
        with code.unrolled(QUAD) as each:
            code.store(quad, each, substituted(value, {lane: each}))
        with code.vector(QUAD) as each:
            code.store(memory, position(each), code.load(quad, each))


def _with_quad_loads(code: Code, value: Expr, lane: Var) -> Expr:
    """`value`, with the bias and the residuals that it reads fetched as vectors beforehand."""

    def fetched(load: TensorLoad) -> Expr:
        is_global = load.source.scope() == "global" and str(load.source.dtype) == "float32"
        if not is_global or not is_aligned_copy(load, lane, QUAD) or uses(load, names):
            return load
        quad = code.allocate(QUAD, "float32")
        with code.vector(QUAD) as each:
            code.store(quad, each, substituted(load, {lane: each}))
        return code.load(quad, lane)

    names = [let.var for let in nodes_in(value, tirx.Let)]
    if any(map(is_branch, nodes_in(value, Call))):  # a load may be safe only in its branch
        return value
    return mapped(value, (TensorLoad, fetched))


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
