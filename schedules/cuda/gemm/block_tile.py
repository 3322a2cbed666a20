"""How a product is cut into blocks, and a block into threads."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from schedules.cuda.gpu import WARP, Gpu
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.patterns.product import Product
from topi_ext.language.sizes import ceil_div, shape_of, volume

QUAD = 4  # elements in one vector access
_SIDES = (8, 16, 32, 64, 128)
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_LEAST_DEPTH_OF_SPLIT = 128
_WIDEST_SIDE_BYTES = 512  # by the registers of a thread
_MOST_WORDS_IN_FLIGHT = 24  # a thread's registers for the next step's operands
# A multiprocessor's rates, for each cycle, and its costs, in cycles.
_MULTIPLY_ADDS, _SHARED_LOADS, _GATHERS = 128, 64, 12
_STEP_CYCLES = 40
_MEMORY_LATENCY = 500  # which only other blocks can hide
_LAUNCH_CYCLES = 3000  # for the kernel that adds the parts of a split


class Sides(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def columns(self) -> int: ...


def blocks_of(product: Product, tile: Sides) -> int:
    down = ceil_div(estimate(product.row_shape), tile.rows)
    across = ceil_div(estimate([product.columns]), tile.columns)
    return max(estimate(product.batch) * product.groups * down * across, 1)


def splits_for(
    product: Product, tile: Sides, least_depth: int, blocks: int
) -> tuple[int, list[int]]:
    """Into how many parts to cut the depth, so that a small result has `blocks`; and choices."""
    if not all(isinstance(size, int) for size in shape_of(product.stage) + product.depth):
        return 1, [1]  # the partial sums of a large run would cost too much memory
    choices = [n for n in _SPLITS if n == 1 or volume(product.depth) >= n * least_depth]
    wanted = blocks // blocks_of(product, tile)
    return max(n for n in choices if n <= max(wanted, 1)), choices


@dataclass(frozen=True)
class Tile:
    """A block's part of the result. It takes `depth` terms at a time through shared memory."""

    rows: int
    columns: int
    depth: int

    @classmethod
    def choose(cls, product: Product, gpu: Gpu, knobs: Knobs) -> "Tile":
        itemsize = np.dtype(product.types.total).itemsize
        sides = [side for side in _SIDES if side * itemsize <= _WIDEST_SIDE_BYTES]
        tiles = [
            cls(rows, columns, depth)
            for rows in sides
            for columns in sides
            for depth in (8, 16, 32)
        ]
        fitting = [t for t in tiles if t._fits(gpu, itemsize)]
        if not fitting:
            raise ValueError(f"{gpu.shared_bytes} bytes of shared memory are too few for a product")

        def narrowed(name: str, settled: int | None = None) -> list["Tile"]:
            best = min(fitting, key=lambda tile: tile._time(product, gpu))
            choices = (getattr(tile, name) for tile in fitting)
            value = settled or knobs.choose(name, getattr(best, name), choices)
            return [tile for tile in fitting if getattr(tile, name) == value]

        held = (tile.columns for tile in fitting if product.panel_format == (tile.columns, 1))
        fitting = narrowed("columns", next(held, None))
        fitting = narrowed("rows")
        return narrowed("depth")[0]

    @property
    def thread_rows(self) -> int:
        return 2 * QUAD if self.rows == _SIDES[-1] else QUAD

    @property
    def thread_columns(self) -> int:
        return 2 * QUAD if self.columns == _SIDES[-1] else QUAD

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * (self.columns // self.thread_columns)

    @property
    def pitch(self) -> int:
        """Of the rows in shared memory, where a spare quad keeps the banks apart."""
        return self.rows + QUAD

    def splits(self, product: Product, gpu: Gpu) -> tuple[int, list[int]]:
        return splits_for(product, self, _LEAST_DEPTH_OF_SPLIT, 2 * gpu.multiprocessors)

    def _fits(self, gpu: Gpu, itemsize: int) -> bool:
        shared = 2 * self.depth * (self.pitch + self.columns) * itemsize
        in_flight = self.depth * (self.rows + self.columns) * max(itemsize // 4, 1) / self.threads
        has_room = shared <= gpu.shared_bytes and in_flight <= _MOST_WORDS_IN_FLIGHT
        return WARP <= self.threads <= gpu.block and has_room

    def _time(self, product: Product, gpu: Gpu) -> float:
        """Roughly, in cycles."""
        splits, _ = self.splits(product, gpu)
        steps = ceil_div(ceil_div(estimate(product.depth), splits), self.depth)
        waves = ceil_div(blocks_of(product, self) * splits, gpu.multiprocessors)
        arithmetic = self.rows * self.columns / _MULTIPLY_ADDS
        loads = self.threads * (self.thread_rows + self.thread_columns) / _SHARED_LOADS
        gathering = (self.rows + self.columns) / _GATHERS
        step = self.depth * (max(arithmetic, loads) + gathering) + _STEP_CYCLES
        return steps * max(waves * step, _MEMORY_LATENCY) + _LAUNCH_CYCLES * (splits > 1)
