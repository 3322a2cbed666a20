"""Finding the tiles that Winograd's rounding would spoil, and working them out another way.

A tile's rounding follows all of its patch, but an output should feel only its own window. That
holds the square around its centre, of the 2x2 or 1x1 ones that the patch is made of. So a tile is
safe if its faintest square is not too faint, which rules out spikes, holes of zeros, NaN and
infinities alike.
Channels count by their gains, so that one which the filters ignore hides nothing in the others.
"""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tvm import te, tirx
from tvm.ir import Expr

from schedules.instructions import FLOATS, FMA
from schedules.kernel.code import Code, Variable
from schedules.kernel.knobs import Knobs
from schedules.llvm.loops import keep_rolled, sum_of_lanes, zeros
from schedules.llvm.winograd.block import Block
from schedules.llvm.winograd.planes import Planes
from schedules.llvm.winograd.transforms import Transforms
from schedules.patterns.product import Product
from topi_ext.language.expressions import let
from topi_ext.language.sizes import Shape, Size, greatest, ravel, shape_of, volume
from topi_ext.language.stage import key_of, table_of
from topi_ext.nn.tiling import Tiling
from topi_ext.nn.winograd import gain_of, restore_weight
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.movement import replaced
from topi_ext.tensor.panels import unpack_panels

# A patch's energy, or sum of squares, over its faintest square's, by taps and then tile. Up to
# this, a pixel's error is at most about 1e-4 of its largest channel. In pretrained networks on
# photographs, 0 to 0.6% of F(4,3)'s patches exceed 256, and none 1,024.
_MOST_CONTRAST = {
    2: {3: 8192, 5: 1024},
    3: {2: 16384, 4: 2048, 6: 256},
    4: {3: 4096, 5: 512},
    5: {2: 4096, 4: 512},
    6: {3: 1024},
    7: {2: 1024},
}
# In int16 a pixel's error then stays within about three times the layer's.
_MOST_INT16_CONTRAST = 256
# Outside these, squares lose their precision or overflow.
_LEAST_ENERGY, _MOST_ENERGY = 1e-30, 1e30
_TOTALS = 4  # vectors, so that the multiply-adds do not wait for each other
_PIXELS_AT_ONCE = 4  # of a direct tile with an even side; of another, a row


class _Way(enum.IntEnum):
    WINOGRAD = 0
    DIRECT = 1
    # All pixels are equal, so all outputs take the first one's value. Each would round its own way,
    # and an instance norm would magnify the differences.
    FLAT = 2


def has_gains(product: Product) -> bool:
    """Whether its panels have the rows that `winograd.with_gains` adds."""
    return product.panels is not None and shape_of(product.panels)[-2] > product.depth[0]


def unpack_gains(transforms: Transforms) -> tirx.Buffer:
    """Each input channel's, side by side."""
    kernel, product = transforms.nest.kernel, transforms.product
    (inputs,) = product.depth

    def gain(channel: Expr) -> Expr:
        if transforms.stages.is_integer:
            return let([transforms.stages.balance(channel)], lambda balance: balance * balance)
        rows = shape_of(product.panels)[-2]
        matrix = unpack_panels(product.panels, replaced(shape_of(product.held_matrix), 2, rows), 2)
        return gain_of(matrix, inputs, channel)

    gains = kernel.workspace(inputs * product.groups, "float32")
    with kernel.code.loop(inputs * product.groups) as channel:
        keep_rolled(kernel.code)
        kernel.code.store(gains, channel, kernel.evaluate(gain(channel), {}))
    return gains


@dataclass(frozen=True)
class Guard:
    """Stands in for the transforms. For a direct tile, the planes hold plain pixels."""

    transforms: Transforms
    gains: tirx.Buffer
    ways: tirx.Buffer  # for each row of the input's planes

    @property
    def code(self) -> Code:
        return self.transforms.nest.kernel.code

    @property
    def side(self) -> int:
        return self.tiling.side

    @property
    def tiling(self) -> Tiling:
        return self.transforms.stages.tiling

    def write_input(self, tile: Expr, spread: Planes, slot: Expr) -> None:
        code = self.code
        place = self.transforms.locate(tile)
        way = self._way_of(place)
        code.store(self.ways, slot, way)
        with code.branch(tirx.NE(way, _Way.DIRECT.value)):
            self.transforms.write_input(tile, spread, slot)
        if spread.steps is None:
            with code.branch(way.equal(_Way.DIRECT.value)):
                self._copy_patch(place, spread, slot)

    def _copy_patch(self, place: Shape, spread: Planes, slot: Size) -> None:
        code = self.code
        with code.loop(self.side**2) as pixel:
            with self.transforms.channel_vectors() as (start, width):
                keep_rolled(code)
                with code.vector(width) as lane:
                    value = self._read(pixel // self.side, pixel % self.side, place, start + lane)
                    code.store(spread.memory, spread.at(pixel, slot, start + lane), value)

    def count_direct(self, block: Block) -> Expr:
        count = self.code.variable(0)
        with self.code.loop(block.row_count) as row:
            keep_rolled(self.code)
            count.set(count.value + self._goes(_Way.DIRECT, block, row).astype("int64"))
        return self.code.named(count.value)

    def convolve_directly(self, block: Block) -> None:
        """The plain formula for the direct tiles, into one plane of sums for each output pixel."""
        code = self.code
        size = self.tiling.tile
        rows = size if size % 2 else _PIXELS_AT_ONCE
        tile = replace(block.tile, rows=rows, instruction=FMA, types=FLOATS)
        sums = block.sums
        depth = self._plain_depth
        taps = code.allocate(volume(depth) * tile.width, tile.dtype, "global")
        with code.loop(block.panel_count) as panel:
            self._restore_taps(block, panel, taps)
            first_channel = code.let(block.first_channel(panel))
            with (
                code.loop(block.row_count) as row,
                code.branch(self._goes(_Way.DIRECT, block, row)),
                self._pixels_of(block, row) as (spread, slot),
                code.loop(size**2 // tile.rows) as part,
            ):

                def left(offset: Expr, k: Shape) -> Expr:
                    pixel = part * tile.rows + offset
                    i, j, channel = self._folded_tap(k)
                    plane = (pixel // size + i) * self.side + pixel % size + j
                    at = spread.at(plane, slot, first_channel + channel)
                    return code.load(spread.memory, at)

                def store(offset: Expr, column: Expr, total: Expr) -> None:
                    at = sums.at(part * tile.rows + offset, row, panel * tile.width + column)
                    code.store(sums.memory, at, total)

                rolled = Knobs({"unroll": 1})  # it seldom runs, and should compile quickly
                tile.multiply(
                    code, rolled, depth, left, (taps, 0), lambda *_: keep_rolled(code), store
                )

    def write_output(self, tile: Expr, first: Expr, count: Size, block: Block, row: Expr) -> None:
        code, nest = self.code, self.transforms.nest
        lanes = self.transforms.lanes
        sums = block.sums
        size = self.tiling.tile
        is_usual = self._goes(_Way.WINOGRAD, block, row)
        with code.branch(is_usual):
            self.transforms.write_output(tile, first, count, sums, row)
        with code.branch(tirx.Not(is_usual)):
            is_flat = code.named(self._goes(_Way.FLAT, block, row))
            with code.branch(is_flat):
                self._sum_first_output(sums, row, count)
            place = self.transforms.locate(tile)
            with code.loops([size, size]) as (i, j):
                pixel, is_inside = self.transforms.output_pixel(place, i, j)
                plane = code.let(tirx.Select(is_flat, constant(0, "int64"), i * size + j))
                with code.when(is_inside):
                    with code.loop(count // lanes) as step:
                        keep_rolled(code)
                        with code.vector(lanes) as lane:
                            value = code.load(sums.memory, sums.at(plane, row, step * lanes + lane))
                            nest.store([*pixel, first + step * lanes + lane], value)

    @contextmanager
    def _pixels_of(self, block: Block, row: Expr) -> Iterator[tuple[Planes, Size]]:
        """Planes of int16 cannot hold them, so they are fetched again."""
        if block.spread.steps is None:
            yield block.spread, block.first_slot + row
            return
        pixels = self.transforms.one_tile()
        self._copy_patch(self.transforms.locate(block.first_tile + row), pixels, 0)
        yield pixels, 0

    def _goes(self, way: _Way, block: Block, row: Expr) -> Expr:
        return self.code.load(self.ways, block.first_slot + row).equal(way.value)

    @property
    def _plain_depth(self) -> list[Size]:
        inputs = self.transforms.product.depth[0] // volume(self.tiling.phases)
        return [*self.tiling.window.kernel, inputs]

    def _folded_tap(self, k: Shape) -> tuple[Size, Size, Size]:
        """The row, column and channel in a folded window, of an index into the plain depth."""
        *frames, i, j, c = k
        stride = self.tiling.stride
        channels = [*self.tiling.phases, self._plain_depth[-1]]
        return i // stride, j // stride, ravel([*frames, i % stride, j % stride, c], channels)

    def _way_of(self, place: Shape) -> Expr:
        code, tiling = self.code, self.tiling
        centre = (tiling.kernel - 1) // 2 // tiling.stride
        square = 2 if 0 < centre < tiling.kernel // tiling.stride - 1 else 1
        total, brightest = (code.variable(constant(0, "float32")) for _ in range(2))
        faintest = code.variable(constant(_MOST_ENERGY, "float32"))
        with code.loops([self.side // square] * 2) as at:
            corner = [square * i for i in at]
            energy = self._energy(place, corner, square)
            total.set(total.value + energy)
            # Some squares hold the centre of no output's window, most of all in a ragged tile.
            _, is_inside = self.transforms.output_pixel(
                place, *(greatest(i - centre, 0) for i in corner)
            )
            is_central = (tirx.all(i + square > centre, i < centre + tiling.tile) for i in corner)
            with code.when(tirx.all(is_inside, *is_central, *self._holds_data(place, corner))):
                faintest.set(tirx.Select(energy < faintest.value, energy, faintest.value))
                brightest.set(tirx.Select(energy > brightest.value, energy, brightest.value))
        way = code.variable(constant(_Way.DIRECT.value, "int32"))
        with code.branch(total.value < _MOST_ENERGY):  # as NaN is not
            is_integer = self.transforms.stages.is_integer
            most = _MOST_INT16_CONTRAST if is_integer else _MOST_CONTRAST[tiling.taps][tiling.tile]
            is_even = total.value < faintest.value * most
            with code.branch(tirx.all(is_even, faintest.value > _LEAST_ENERGY)):
                way.set(constant(_Way.WINOGRAD.value, "int32"))
            with code.branch(brightest.value <= faintest.value):
                self._note_if_flat(place, way)
        return code.named(way.value)

    def _holds_data(self, place: Shape, corner: Shape) -> Iterator[Expr]:
        """A first window of two taps may begin in the padding. It also holds the next's centre."""
        for slide, tile, i in zip(self.tiling.window.slides[-2:], place[-2:], corner):
            if (slide.kernel, slide.dilation, slide.before) == (2, 1, 1):
                yield tile + i > 0

    def _energy(self, place: Shape, corner: Shape, square: int) -> Expr:
        """Of one square. Some channels may count twice."""
        code = self.code
        top, left = corner
        totals = zeros(code, self.transforms.width(_TOTALS))
        with code.loops([square, square]) as (i, j):
            keep_rolled(code)
            with self.transforms.channel_vectors(_TOTALS) as (start, width):
                with code.vector(width) as lane:
                    value = self._read(top + i, left + j, place, start + lane)
                    energy = let([value], lambda v: v * v) * code.load(self.gains, start + lane)
                    code.store(totals, lane, energy + code.load(totals, lane))
        return sum_of_lanes(code, totals, width)

    def _note_if_flat(self, place: Shape, way: Variable) -> None:
        code = self.code
        gaps = zeros(code, self.transforms.width())
        with (
            code.loops([self.side, self.side]) as (i, j),
            self.transforms.channel_vectors() as (start, width),
        ):
            keep_rolled(code)
            with code.vector(width) as lane:
                gap = self._read(i, j, place, start + lane) - self._read(0, 0, place, start + lane)
                code.store(gaps, lane, tirx.abs(gap) + code.load(gaps, lane))
        with code.branch(sum_of_lanes(code, gaps, width) <= 0):
            way.set(constant(_Way.FLAT.value, "int32"))

    def _restore_taps(self, block: Block, panel: Expr, taps: tirx.Buffer) -> None:
        """One panel of the plain weights. To keep them all would make the file a third larger."""
        code = self.code
        kernel = self.transforms.nest.kernel
        matrix = te.placeholder(block.product.held_matrix.shape, "float32")
        width = block.tile.width
        depth = self._plain_depth

        def transformed(at: Shape) -> Expr:
            i, j, k, column = at
            plane = i * shape_of(matrix)[1] + j
            start = block.panel_start(plane, panel)
            if not block.stages.is_integer:
                return code.load(block.weights, start + k * width + column)
            terms = block.tile.instruction.terms
            offset = (k // terms * width + column) * terms + k % terms
            integer = code.load(block.weights, start + offset).astype("float32")
            output = (block.first_panel + panel) * width + column
            step = block.column_step(kernel, plane, output)
            return integer * step * kernel.read(block.stages.balance, k)

        plain = (
            table_of(matrix) if block.stages.is_late else restore_weight(matrix, self.tiling.taps)
        )
        given = {key_of(matrix): transformed}
        with code.loops([*depth, block.tile.vectors]) as (*k, vector):
            keep_rolled(code)
            with code.vector(block.tile.lanes) as lane:
                column = vector * block.tile.lanes + lane
                value = kernel.value(plain, [*self._folded_tap(k), column], given)
                code.store(taps, ravel(k, depth) * width + column, value)

    def _sum_first_output(self, sums: Planes, row: Expr, count: Size) -> None:
        """Into the first plane. That output is the sum of the planes at finite points."""
        code = self.code
        lanes = self.transforms.lanes
        finite = self.side - 1
        with code.loop(finite**2 - 1) as other, code.loop(count // lanes) as step:
            keep_rolled(code)
            plane = (other + 1) // finite * self.side + (other + 1) % finite
            with code.vector(lanes) as lane:
                into, at = (sums.at(p, row, step * lanes + lane) for p in (0, plane))
                total = code.load(sums.memory, into) + code.load(sums.memory, at)
                code.store(sums.memory, into, total)

    def _read(self, i: Size, j: Size, place: Shape, channel: Expr) -> Expr:
        return self.transforms.nest.kernel.value(self.transforms.patches, [i, j, *place, channel])
