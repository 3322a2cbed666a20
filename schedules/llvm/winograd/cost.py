"""Which algorithm a convolution takes on a CPU, from a model of its time."""

import math
from collections.abc import Sequence
from typing import Any

from schedules.instructions import FLOATS
from schedules.kernel.estimate import estimate
from schedules.llvm.cpu import VECTOR_UNITS, Cpu
from schedules.llvm.gemm.arithmetics import TRANSFORM_CYCLES, overlapped
from schedules.patterns.product import Product
from topi_ext.language.implementations import Implementation
from topi_ext.language.sizes import ceil_div, volume
from topi_ext.nn.tiling import Tiling
from topi_ext.nn.window import Slide, Window

_FEWEST_CHANNELS = 8
# Beside F(4,3), F(5,2) rounds twice as much, F(5,4) three times, and F(6,3) six.
_LARGE_TILE = 5
_LATE_TRANSFORM_CYCLES = 3.5  # for one vector of weights, with the cost of their short chunks
_WORTH_ITS_ROUNDING = 1.1
# Narrow layers gain least from it, and come early, where the rest of a network amplifies errors.
_NARROWEST_FOR_LARGE_TILES = 128
# Its weights take about twice the memory of the next tile's, which a small map does not repay.
_MOST_WEIGHTS_FOR_EACH_LARGE_TILE = 1 << 19


def ranked(
    ways: Sequence[Implementation[Any]], direct: Product, cpu: Cpu, window: Window
) -> list[Implementation[Any]]:
    """Those that can run, the one to take by default first."""
    if len(ways) == 1:
        return [ways[0]]
    channels = direct.depth[-1] * volume(Tiling(window, 0).phases)
    if not can_run(direct, cpu, channels):
        return [ways[0]]
    is_wide = min(direct.depth[-1], direct.columns) >= _NARROWEST_FOR_LARGE_TILES

    def rank(way: Implementation[Any]) -> tuple[bool, float]:
        if "winograd_tile" not in way.preparation:
            return False, _direct_cycles(direct, cpu, window)
        tiling = Tiling(window, way.preparation["winograd_tile"])
        cycles = _tiled_cycles(tiling, direct, cpu, "is_late" in way.preparation)
        if tiling.tile < _LARGE_TILE:
            return False, cycles
        tiles, weights = _tiles_and_weights(tiling, direct)
        is_bulky = weights > tiles * _MOST_WEIGHTS_FOR_EACH_LARGE_TILE
        return is_bulky or not is_wide, cycles * _WORTH_ITS_ROUNDING

    return sorted(ways, key=rank)


def can_run(product: Product, cpu: Cpu, channels: int) -> bool:
    """For the product of the plain formula, or of Winograd's, with that many folded channels."""
    return product.types == FLOATS and has_whole_vectors(product, cpu, channels)


def has_whole_vectors(product: Product, cpu: Cpu, channels: int) -> bool:
    lanes = cpu.lanes(product.types.total)
    keeps_groups_apart = product.groups == 1 or channels % lanes == 0
    is_deep = channels >= min(lanes, _FEWEST_CHANNELS)
    return bool(product.columns % lanes == 0 and is_deep and keeps_groups_apart)


def _direct_cycles(direct: Product, cpu: Cpu, window: Window) -> float:
    batch, *sides = direct.row_shape
    rows = estimate([batch], unknown=1) * math.prod(estimate([side]) for side in sides)
    weights = estimate(direct.depth) * direct.columns
    share = math.prod(map(_share_in_image, window.slides)) if direct.has_many_zeros else 1
    return overlapped(_product_cycles(rows, weights, cpu) * share, weights * 4, cpu)


def _share_in_image(slide: Slide) -> float:
    """Of the windows' taps. In an atrous pyramid, the product skips the rest."""
    size, count = estimate([slide.size]), max(estimate([slide.count]), 1)
    offsets = (tap * slide.dilation - slide.before for tap in range(slide.kernel))
    inside = sum(max(min(count, size - offset) - max(-offset, 0), 0) for offset in offsets)
    return inside / (slide.kernel * count)


def _tiles_and_weights(tiling: Tiling, direct: Product) -> tuple[int, int]:
    batch, *frames, height, width = direct.row_shape
    counts = [ceil_div(estimate([side]), tiling.tile * tiling.dilation) for side in (height, width)]
    tiles = estimate([batch], unknown=1) * estimate([*frames, *counts]) * tiling.dilation**2
    # A phase that is a tap short has one line of planes fewer.
    lines = tiling.side * tiling.stride - -tiling.kernel % tiling.stride
    return tiles, lines**2 * volume(tiling.phases[:-2]) * direct.depth[-1] * direct.columns


def _tiled_cycles(tiling: Tiling, direct: Product, cpu: Cpu, is_late: bool) -> float:
    lanes = cpu.lanes(direct.types.total)
    inputs, outputs = direct.depth[-1], direct.columns
    rows, weights = _tiles_and_weights(tiling, direct)
    vectors = ceil_div(inputs * volume(tiling.phases), lanes) + outputs / lanes
    transforms = tiling.side**2 * rows * vectors * TRANSFORM_CYCLES * cpu.side_work_cost
    arithmetic = _product_cycles(rows, weights, cpu)
    if is_late:
        arithmetic += weights / lanes * _LATE_TRANSFORM_CYCLES * cpu.side_work_cost
        weights = estimate(direct.depth) * outputs
    return float(overlapped(arithmetic, weights * 4, cpu) + transforms)


def _product_cycles(rows: int, weights: int, cpu: Cpu) -> float:
    return rows * weights / (VECTOR_UNITS * cpu.lanes("float32"))
