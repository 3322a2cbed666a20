"""One task of a Winograd convolution: some tiles against some panels, in every plane."""

from dataclasses import dataclass
from functools import partial

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.knobs import Knobs
from schedules.kernel.writer import Kernel
from schedules.llvm.gemm.register_tile import Tile
from schedules.llvm.winograd.planes import Planes
from schedules.patterns.product import Product
from schedules.patterns.winograd_stages import WinogradStages
from topi_ext.language.sizes import Shape, Size, as_index, ceil_div, least, ravel, shape_of, volume

_FEWEST_SKIPPED = 16  # terms, to pay for a test


@dataclass(frozen=True)
class Block:
    """Its tiles' inputs start at row `first_slot` of `spread`."""

    stages: WinogradStages
    tile: Tile
    first_tile: Size
    spread: Planes
    first_slot: Size
    row_count: Size
    weights: tirx.Buffer
    first_panel: Size
    panel_count: Size
    sums: Planes

    @property
    def product(self) -> Product:
        return self.stages.product

    def first_channel(self, panel: Expr) -> Size:
        """Where the inputs of that panel's group start."""
        product = self.product
        if product.groups == 1:
            return 0
        return (self.first_panel + panel) // (product.columns // self.tile.width) * product.depth[0]

    def panel_start(self, plane: Expr, panel: Expr) -> Size:
        size = volume(shape_of(self.product.panels)[-2:])
        return (plane * self._panels + self.first_panel + panel) * size

    def multiply(self, kernel: Kernel, knobs: Knobs, groups: Size, typical_groups: int) -> None:
        """Each plane of `spread` times its panels, into `sums`, in `groups` of the tile's rows."""
        code = kernel.code
        tile, spread, sums = self.tile, self.spread, self.sums
        depth = self._depth
        planes = volume(self.product.batch)
        with code.loops([planes, self.panel_count, groups]) as (plane, panel, group):
            first_channel = self.first_channel(panel)

            def slot_of(row: Expr) -> Size:
                return self.first_slot + least(group * tile.rows + row, self.row_count - 1)

            def left(row: Expr, k: Shape) -> Expr:
                at = spread.at(plane, slot_of(row), first_channel + ravel(k, depth))
                return code.load(spread.memory, at)

            def store(row: Expr, column: Expr, total: Expr) -> None:
                at = sums.at(plane, group * tile.rows + row, panel * tile.width + column)
                if self.stages.is_integer:
                    output = (self.first_panel + panel) * tile.width + column
                    total = total.astype("float32") * spread.step(code, plane, slot_of(row))
                    total *= self.column_step(kernel, plane, output)
                code.store(sums.memory, at, total)

            # After the last panel comes the next plane's first.
            following = tirx.Select(panel + 1 < self.panel_count, panel + 1, as_index(self._panels))
            ahead = self.weights, self.panel_start(plane, following)
            prefetch = tile.panel_fetcher(code, ahead, depth, group, typical_groups)
            own = self.weights, code.let(self.panel_start(plane, panel))
            is_needed = partial(self._has_weights, plane) if len(depth) > 1 else None
            tile.multiply(code, knobs, depth, left, own, prefetch, store, is_needed)

    @property
    def _depth(self) -> list[Size]:
        """With axes for the phases of a stride, if some of those are a tap short."""
        tiling = self.stages.tiling
        channels = shape_of(self.stages.image)[-1]
        is_split = tiling.kernel % tiling.stride and channels >= _FEWEST_SKIPPED
        return [*tiling.phases, channels] if is_split else self.product.depth

    def _has_weights(self, plane: Expr, phase: Shape) -> Expr:
        """The last line of planes has the last tap's weights, and so zeros in a short phase."""
        tiling = self.stages.tiling
        lines = plane // tiling.side, plane % tiling.side
        long_phases = tiling.kernel % tiling.stride
        pairs = zip(lines, phase[-2:])
        return tirx.all(*(tirx.any(i < tiling.side - 1, p < long_phases) for i, p in pairs))

    def column_step(self, kernel: Kernel, plane: Expr, output: Expr) -> Expr:
        outputs = self.product.columns
        return kernel.code.load(kernel.stored(self.stages.column_steps), plane * outputs + output)

    @property
    def _panels(self) -> int:
        """In one plane."""
        return int(ceil_div(self.product.columns * self.product.groups, self.tile.width))
