"""Which algorithm a 3x3 convolution takes on a CPU, from a model of its time."""

from collections.abc import Sequence
from typing import Any

from schedules.instructions import FLOATS
from schedules.kernel.estimate import estimate
from schedules.llvm.cpu import Cpu
from schedules.patterns.product import Product
from topi_ext.language.implementations import Implementation
from topi_ext.language.sizes import ceil_div

_TRANSFORM_CYCLES = 5  # for one vector, through either transform
_UNHIDDEN_SHARE = 0.25  # of arithmetic or streaming, whichever is shorter: prefetches hide the rest
_WORTH_ITS_ROUNDING = 1.1  # F(6,3) rounds four times as much as F(4,3)
# Narrow layers gain least from it, and come early, where the rest of a network amplifies errors.
_NARROWEST_FOR_TILES_OF_6 = 128


def ranked(
    ways: Sequence[Implementation[Any]], direct: Product, cpu: Cpu
) -> list[Implementation[Any]]:
    """Those that can run, the one to take by default first."""
    if len(ways) == 1 or not can_run(direct, cpu):
        return [ways[0]]
    is_wide = min(direct.depth[-1], direct.columns) >= _NARROWEST_FOR_TILES_OF_6

    def rank(way: Implementation[Any]) -> tuple[bool, float]:
        tile = way.preparation.get("winograd_tile")
        return tile == 6 and not is_wide, _cycles(tile, direct, cpu)

    return sorted(ways, key=rank)


def can_run(product: Product, cpu: Cpu) -> bool:
    """For the product of the plain formula, or of Winograd's: they have the same channels."""
    return product.types == FLOATS and has_whole_vectors(product, cpu)


def has_whole_vectors(product: Product, cpu: Cpu) -> bool:
    lanes = cpu.lanes(product.types.total)
    channels = product.depth[-1]
    keeps_groups_apart = product.groups == 1 or channels % lanes == 0
    return bool(product.columns % lanes == 0 and channels >= lanes and keeps_groups_apart)


def _cycles(tile: int | None, direct: Product, cpu: Cpu) -> float:
    """With tiles of that side, or by im2col if None."""
    lanes = cpu.lanes(direct.types.total)
    channels, outputs = direct.depth[-1], direct.columns
    batch, *sides = direct.row_shape
    planes = (tile + 2) ** 2 if tile else 9
    counts = [ceil_div(estimate([side]), tile or 1) for side in sides]
    rows = estimate([batch], unknown=1) * estimate(counts)
    arithmetic = planes * rows * channels * outputs / (2 * lanes)
    streaming = planes * channels * outputs * 4 / cpu.memory_bytes_a_cycle
    transforms = planes * rows * (channels + outputs) / lanes * _TRANSFORM_CYCLES if tile else 0
    total = max(arithmetic, streaming) + min(arithmetic, streaming) * _UNHIDDEN_SHARE + transforms
    return float(total * (_WORTH_ITS_ROUNDING if tile == 6 else 1))
