"""Which algorithm a 3x3 convolution takes on a CPU, from a model of its time."""

from schedules.kernel.estimate import estimate
from schedules.llvm.cpu import Cpu
from schedules.patterns.product import Product
from topi_ext.language.sizes import ceil_div

_TRANSFORM_CYCLES = 5  # for one vector, through either transform
_WORTH_ITS_ROUNDING = 1.1  # F(6,3) rounds four times as much as F(4,3)
# Narrow layers gain least from it, and come early, where the rest of a network amplifies errors.
_NARROWEST_FOR_TILES_OF_6 = 128


def winograd_tiles(direct: Product, cpu: Cpu) -> tuple[int | None, list[int]]:
    """The side of the fastest Winograd tile, or None for im2col; and the sides that can run."""
    lanes, channels, outputs = cpu.lanes(direct.dtype), direct.depth[-1], direct.columns
    if outputs % lanes or channels < lanes or (direct.groups > 1 and channels % lanes):
        return None, []
    batch, *sides = direct.row_shape
    memory_rate = 6 if cpu.vector_bytes == 64 else 4  # bytes a cycle a core; newer CPUs have more

    def cycles(tile: int | None) -> float:
        planes = (tile + 2) ** 2 if tile else 9
        counts = [ceil_div(estimate([side]), tile or 1) for side in sides]
        rows = estimate([batch], unknown=1) * estimate(counts)
        arithmetic = planes * rows * channels * outputs / (2 * lanes)
        streaming = planes * channels * outputs * 4 / memory_rate
        transforms = planes * rows * (channels + outputs) / lanes * _TRANSFORM_CYCLES if tile else 0
        # Prefetching hides only part of the shorter behind the longer.
        total = max(arithmetic, streaming) + min(arithmetic, streaming) / 4 + transforms
        return float(total * (_WORTH_ITS_ROUNDING if tile == 6 else 1))

    is_wide = min(channels, outputs) >= _NARROWEST_FOR_TILES_OF_6
    return min((None, 2, 4, 6) if is_wide else (None, 2, 4), key=cycles), [2, 4, 6]
