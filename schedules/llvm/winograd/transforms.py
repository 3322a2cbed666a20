"""Winograd's input and output transforms of one tile, a vector of channels at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.nest import Nest
from schedules.kernel.writer import Kernel
from schedules.llvm.loops import vector_start, vector_width
from schedules.llvm.prefetch import fetch_reads, fetch_result
from schedules.llvm.winograd.planes import Planes
from schedules.patterns.product import Product
from schedules.patterns.winograd_stages import WinogradStages, source_of
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, as_index, ceil_div, shape_of, unravel, volume
from topi_ext.language.stage import key_of

Lanes = Callable[[Expr], Expr]  # a vector, as the value in each lane


@dataclass(frozen=True)
class Transforms:
    nest: Nest
    stages: WinogradStages
    lanes: int
    prefetches: bool  # whether each tile fetches what the next along the row needs

    @property
    def product(self) -> Product:
        return self.stages.product

    @property
    def patches(self) -> te.Tensor:
        return self.stages.patches

    @property
    def run(self) -> int:
        """How many of a patch's channels lie side by side."""
        is_stored = key_of(self.stages.folded) in self.nest.kernel.memory
        return int(shape_of(self.patches if is_stored else self.stages.image)[-1])

    @contextmanager
    def channel_vectors(self, vectors: int = 1) -> Iterator[tuple[Expr, int]]:
        """A loop over a patch's channels: where each step starts, and its width."""
        code, run = self.nest.kernel.code, self.run
        width = self.width(vectors)
        with code.loops([shape_of(self.patches)[-1] // run, ceil_div(run, width)]) as (phase, step):
            yield phase * run + vector_start(code, step, width, run), width

    def width(self, vectors: int = 1) -> int:
        """Of such a step, which takes at most that many vectors."""
        return vector_width(self.run, vectors * self.lanes, self.lanes)

    def output_pixel(self, place: Shape, i: Size, j: Size) -> tuple[list[Size], Expr]:
        """Where a tile's pixel lies in the result, and whether it is inside."""
        *which, y, x = place
        tiling = self.stages.tiling
        at = tiling.output_index(which, y * tiling.tile + i, x * tiling.tile + j)
        *_, height, width, _ = self.nest.shape
        return at, tirx.all(at[-2] < height, at[-1] < width)

    def write_input(self, tile: Expr, spread: Planes, slot: Expr) -> None:
        """All channels of a tile, into row `slot` of `spread`."""
        if spread.steps is None:
            self._write_floats(tile, spread, slot)
            return
        floats = self.one_tile()
        self._write_floats(tile, floats, as_index(0))
        spread.write_rounded(self.nest.kernel.code, slot, floats, self.lanes)

    def one_tile(self) -> Planes:
        allocate = partial(self.nest.kernel.code.allocate, scope="global")
        channels = shape_of(self.patches)[-1]
        return Planes.of(allocate, volume(self.product.batch), 1, channels, "float32")

    def _write_floats(self, tile: Expr, spread: Planes, slot: Expr) -> None:
        kernel, code = self.nest.kernel, self.nest.kernel.code
        patches = self.patches
        side = self.product.batch[0]
        *place, x = self.locate(tile)
        with self.channel_vectors() as (start, width):

            def read(i: Expr, j: Expr) -> Lanes:
                if self.prefetches:
                    fetch_reads(code, kernel.value(patches, [i, j, *place, x + 1, start]), width)
                return lambda lane: kernel.value(patches, [i, j, *place, x, start + lane])

            def write(i: Expr, j: Expr, value: Lanes) -> None:
                with code.vector(width) as lane:
                    at = spread.at(i * side + j, slot, start + lane)
                    element = value(lane)
                    if self.stages.is_integer:
                        element *= kernel.read(self.stages.balance, start + lane)
                    code.store(spread.memory, at, element)

            _both_ways(kernel, self.stages.spread, width, read, write)

    def write_output(self, tile: Expr, first: Expr, count: Size, sums: Planes, slot: Expr) -> None:
        """`count` channels of a tile from `first` on, out of row `slot` of `sums`."""
        nest, code = self.nest, self.nest.kernel.code
        side = self.product.batch[0]
        place = self.locate(tile)
        with code.loop(count // self.lanes) as step:
            start = step * self.lanes

            def read(i: Expr, j: Expr) -> Lanes:
                return lambda lane: code.load(
                    sums.memory, sums.at(i * side + j, slot, start + lane)
                )

            def write(i: Expr, j: Expr, value: Lanes) -> None:
                pixel, is_inside = self.output_pixel(place, i, j)
                with code.when(is_inside):
                    if self.prefetches:
                        ahead, _ = self.output_pixel(place, i, j + self.stages.tiling.tile)
                        fetch_result(nest, [*ahead, first + start], self.lanes)
                    with code.vector(self.lanes) as lane:
                        nest.store([*pixel, first + start + lane], value(lane))

            _both_ways(nest.kernel, source_of(nest.stage), self.lanes, read, write)

    def locate(self, tile: Expr) -> list[Expr]:
        shape = self.product.row_shape
        return list(map(self.nest.kernel.code.let, unravel(tile, shape), shape))


def _both_ways(
    kernel: Kernel,
    across: te.Tensor,
    width: int,
    read: Callable[[Expr, Expr], Lanes],
    write: Callable[[Expr, Expr, Lanes], None],
) -> None:
    """Transform each column of a tile, then each row, with one line in registers at a time."""
    code = kernel.code
    down = source_of(across)
    side = shape_of(source_of(down))[0]
    size = shape_of(across)[0]
    elsewhere = [0] * (across.ndim - 2)
    line = code.allocate(side * width, dtype_of(across))
    half = code.allocate(size * side * width, dtype_of(across))

    def transformed(stage: te.Tensor, i: Size, j: Size, given: Callable[[Shape], Expr]) -> Expr:
        return kernel.value(stage, [i, j, *elsewhere], {key_of(source_of(stage)): given})

    with code.loop(side) as j:
        with code.unrolled(side) as i:
            pixel = read(i, j)
            with code.vector(width) as lane:
                code.store(line, i * width + lane, pixel(lane))
        for row in range(size):
            with code.vector(width) as lane:
                value = transformed(down, row, j, lambda at: code.load(line, at[0] * width + lane))
                code.store(half, (row * side + j) * width + lane, value)
    with code.loop(size) as i:
        for column in range(size):
            with code.vector(width) as lane:
                value = transformed(
                    across, i, column, lambda at: code.load(half, (i * side + at[1]) * width + lane)
                )
                code.store(line, column * width + lane, value)
        with code.unrolled(size) as j:
            write(i, j, lambda lane: code.load(line, j * width + lane))
