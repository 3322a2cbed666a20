"""A block's products where the kernel transforms the weights, a few at a time in the first cache.

Transformed weights are two to four times as many, and on a small map each is used only a few times.
"""

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.knobs import Knobs
from schedules.kernel.writer import Kernel
from schedules.llvm.winograd.block import Block
from schedules.patterns.winograd_stages import source_of
from topi_ext.language.sizes import Shape, Size, least
from topi_ext.language.stage import key_of
from topi_ext.scalars.arithmetic import like

_CHUNK_BYTES = 4096  # of one plane's weights
_DEEPEST_CHUNK = 256


def multiply_late(block: Block, kernel: Kernel, knobs: Knobs, groups: Size) -> None:
    """As `Block.multiply`: for each chunk of the depth, one line of planes after another."""
    code = kernel.code
    tile, spread, sums = block.tile, block.spread, block.sums
    side, taps = block.stages.tiling.side, block.stages.tiling.taps
    (depth,) = block.product.depth
    chunks = [n for n in range(1, _DEEPEST_CHUNK + 1) if depth % n == 0]
    default = max(n for n in chunks if n * tile.width * tile.right_itemsize <= _CHUNK_BYTES)
    chunk = knobs.choose("chunk", default, (n for n in chunks if 4 * n >= default))
    size = chunk * tile.width
    line = code.allocate(side * size, "float32", "global")
    with code.loops([block.panel_count, depth // chunk, side]) as (panel, part, i):
        for row in range(side):
            with code.when(i.equal(row)):
                _transform_line(block, kernel, panel, part * size, row, chunk, line)
        first_channel = block.first_channel(panel) + part * chunk
        with code.loops([side, groups]) as (j, group):
            plane = i * side + j

            def left(row: Expr, k: Shape) -> Expr:
                slot = block.first_slot + least(group * tile.rows + row, block.row_count - 1)
                return code.load(spread.memory, spread.at(plane, slot, first_channel + k[0]))

            def store(row: Expr, column: Expr, total: Expr) -> None:
                at = sums.at(plane, group * tile.rows + row, panel * tile.width + column)
                earlier = tirx.if_then_else(part > 0, code.load(sums.memory, at), like(0, total))
                code.store(sums.memory, at, total + earlier)

            # A few planes fetch each tap's next chunk.
            planes_a_tap = side**2 // taps**2
            tap = least(plane // planes_a_tap, taps**2 - 1)
            ahead = block.weights, block.panel_start(tap, panel) + (part + 1) * size
            prefetch = tile.panel_fetcher(code, ahead, [chunk], plane % planes_a_tap, planes_a_tap)
            tile.multiply(code, knobs, [chunk], left, (line, j * size), prefetch, store)


def _transform_line(
    block: Block, kernel: Kernel, panel: Expr, start: Size, row: int, chunk: int, line: tirx.Buffer
) -> None:
    """That row of planes, from the taps at `start` in their panels, as (planes, chunk, width)."""
    code, lanes = kernel.code, block.tile.lanes
    side, taps = block.stages.tiling.side, block.stages.tiling.taps
    across = block.product.matrix
    down = source_of(across, 2)
    size = chunk * block.tile.width
    first = code.let(block.panel_start(0, panel) + start)
    half = code.allocate(taps * lanes, "float32")
    with code.loop(size // lanes) as step:

        def tap(at: Shape) -> Expr:
            plane = block.panel_start(at[0] * taps + at[1], 0) - block.panel_start(0, 0)
            return code.load(block.weights, first + plane + step * lanes + lane)

        def halfway(at: Shape) -> Expr:
            return code.load(half, at[1] * lanes + lane)

        for j in range(taps):
            with code.vector(lanes) as lane:
                value = kernel.value(down, [row, j, 0, 0], {key_of(source_of(down)): tap})
                code.store(half, j * lanes + lane, value)
        for j in range(side):
            with code.vector(lanes) as lane:
                value = kernel.value(across, [row, j, 0, 0], {key_of(source_of(across)): halfway})
                code.store(line, j * size + step * lanes + lane, value)
