"""Transformed tiles in memory, and their rounding to int16."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from schedules.llvm.cpu import CACHE_LINE
from schedules.llvm.loops import sum_of_lanes, vector_start, vector_width, zeros
from topi_ext.language.expressions import let
from topi_ext.language.sizes import Size, ceil_div
from topi_ext.narrow.rounding import as_int16, step_for
from topi_ext.scalars.arithmetic import like

_PLANES_AT_ONCE = 4  # it divides their number, for every tile

Allocate = Callable[[Size, str], tirx.Buffer]


@dataclass(frozen=True)
class Planes:
    """One (tiles, channels) matrix for each position in a tile."""

    memory: tirx.Buffer
    count: int
    tiles: Size
    channels: int
    steps: tirx.Buffer | None = None  # of int16 rows: (tiles, planes)

    @classmethod
    def of(cls, allocate: Allocate, count: int, tiles: Size, channels: int, dtype: str) -> "Planes":
        memory = allocate(count * _stride(tiles, channels, dtype), dtype)
        steps = allocate(tiles * count, "float32") if dtype == "int16" else None
        return cls(memory, count, tiles, channels, steps)

    def at(self, plane: Size, tile: Size, channel: Size) -> Size:
        stride = _stride(self.tiles, self.channels, str(self.memory.dtype))
        return plane * stride + tile * self.channels + channel

    def step(self, code: Code, plane: Size, tile: Size) -> Expr:
        return code.load(self.steps, tile * self.count + plane)

    def write_rounded(self, code: Code, tile: Size, floats: "Planes", lanes: int) -> None:
        """Each plane's row of that tile, from the only one of `floats`, as `round_rows` has it."""
        inverses = code.allocate(self.count, "float32")
        with code.loop(self.count) as plane:
            code.store(inverses, plane, _energy(code, floats, plane, lanes))
        with code.loop(self.count // _PLANES_AT_ONCE) as part, code.vector(_PLANES_AT_ONCE) as lane:
            plane = part * _PLANES_AT_ONCE + lane
            step = step_for(code.load(inverses, plane), self.channels)
            code.store(self.steps, tile * self.count + plane, step)
            code.store(inverses, plane, like(1, step) / self.step(code, plane, tile))
        width = vector_width(self.channels, 2 * lanes, lanes)
        with code.loops([self.count, ceil_div(self.channels, width)]) as (plane, part):
            start = vector_start(code, part, width, self.channels)
            with code.vector(width) as lane:
                value = code.load(floats.memory, floats.at(plane, 0, start + lane))
                rounded = as_int16(value, code.load(inverses, plane))
                code.store(self.memory, self.at(plane, tile, start + lane), rounded)


def _stride(tiles: Size, channels: int, dtype: str) -> Size:
    """With a spare line, so that the planes fall in different sets of the cache."""
    return tiles * channels + CACHE_LINE // np.dtype(dtype).itemsize


def _energy(code: Code, floats: Planes, plane: Expr, lanes: int) -> Expr:
    """Some channels may count twice, which only makes the step a little larger."""
    width = vector_width(floats.channels, 2 * lanes, lanes)
    totals = zeros(code, width)
    with code.loop(ceil_div(floats.channels, width)) as part:
        start = vector_start(code, part, width, floats.channels)
        with code.vector(width) as lane:
            value = code.load(floats.memory, floats.at(plane, 0, start + lane))
            code.store(totals, lane, let([value], lambda v: v * v) + code.load(totals, lane))
    return sum_of_lanes(code, totals, width)
