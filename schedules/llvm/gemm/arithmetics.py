"""The arithmetics that a CPU has for a layer, each with a model of its time."""

import numpy as np

from schedules.instructions import CPU_ROWS, FMA, SHORTS, Instruction
from schedules.llvm.cpu import VECTOR_UNITS, Cpu
from schedules.patterns.arithmetic import Arithmetic, LayerSizes
from topi_ext.language.sizes import ceil_div

_UNHIDDEN_SHARE = 0.25  # of arithmetic or streaming, whichever is shorter: prefetches hide the rest
# In cycles for one vector of 32-bit values.
TRANSFORM_CYCLES = 5  # through either of Winograd's
_NARROWING = 1  # in the epilogue of the kernel that makes it
_ROUNDING = 2.5  # twice over a row, to find its step and then to round it
_SCALING = 1  # of integer totals
_STEP_OF_A_ROW = 20  # cycles, for its sum across lanes, its root and its inverse
_STEP_OF_A_PLANE = 6  # the same, where a tile's planes share the last two
_LAUNCH = 3000  # cycles for another pass over the threads, which a tiny layer cannot repay


def overlapped(arithmetic: float, weight_bytes: int, cpu: Cpu) -> float:
    """The cycles of that arithmetic, while the weights come from memory."""
    streaming = weight_bytes / cpu.memory_bytes_a_cycle
    return max(arithmetic, streaming) + min(arithmetic, streaming) * _UNHIDDEN_SHARE


def cycles_of(layer: LayerSizes, row: Instruction, tile: int | None, cpu: Cpu) -> float:
    """With Winograd's tiles of that side, or directly if None."""
    lanes = cpu.lanes("float32")
    batch, *sides = layer.rows or (1,)
    planes = (tile + 2) ** 2 if tile else layer.taps
    rows = batch * int(np.prod([ceil_div(side, tile or 1) for side in sides]))
    inputs = ceil_div(layer.inputs, row.terms) * row.terms
    outputs = layer.outputs if row is FMA else ceil_div(layer.outputs, lanes) * lanes
    weights = planes * inputs * outputs
    itemsize = np.dtype(row.types.right).itemsize if row.types else 4
    arithmetic = rows * weights / (VECTOR_UNITS * lanes * row.speed_on(cpu))
    read = rows * planes * inputs / lanes
    written = rows * (planes if tile else 1) * outputs / lanes
    side_work = (read + written) * TRANSFORM_CYCLES if tile else 0
    launches = 0
    if row.types == SHORTS:
        steps = rows * (planes * _STEP_OF_A_PLANE if tile else _STEP_OF_A_ROW)
        short_runs = lanes / min(layer.inputs, lanes)
        side_work += read * _ROUNDING * short_runs + steps
        launches = _LAUNCH
    elif row.types:
        side_work += rows * inputs / lanes * _NARROWING
    if row.types and row.types.total == "int32":
        side_work += written * _SCALING
    total = overlapped(arithmetic, weights * itemsize, cpu) + side_work * cpu.side_work_cost
    return float((total + launches) * layer.groups)


def arithmetics(layer: LayerSizes, cpu: Cpu) -> list[Arithmetic]:
    lanes = cpu.lanes("float32")
    has_whole_vectors = layer.outputs % lanes == 0 and layer.inputs >= lanes
    tiles = (2, 4, 6) if layer.may_take_winograd and has_whole_vectors else ()
    found = [Arithmetic("float32", min(cycles_of(layer, FMA, t, cpu) for t in (None, *tiles[:2])))]
    for row in _best_of_each_type(layer, cpu):
        assert row.types
        is_whole = layer.inputs % row.terms == 0
        if row.types == SHORTS and not (is_whole and layer.groups == 1):
            continue  # a step is for a whole row
        if not is_whole and layer.groups > 1:
            continue
        for tile in (None, *tiles) if row.types == SHORTS else (None,):
            cycles = cycles_of(layer, row, tile, cpu)
            kind, data_dtype = row.types.right, row.types.left
            found.append(
                Arithmetic(kind, cycles, data_dtype, row.terms, row.needs_small_pairs, tile)
            )
    return found


def _best_of_each_type(layer: LayerSizes, cpu: Cpu) -> list[Instruction]:
    def suits(row: Instruction) -> bool:
        depth = layer.taps * ceil_div(layer.inputs, row.terms) * row.terms
        return row.suits(layer.row_count, depth, layer.outputs)

    native = [row for row in CPU_ROWS if row.runs_on(cpu) and suits(row)]
    return list({row.types: row for row in reversed(native)}.values())
