"""The arithmetics that a GPU has for a layer, each with a model of its time."""

from schedules.cuda.gpu import Gpu
from schedules.instructions import SIGNED_BYTES, TENSOR_CORES, Instruction
from schedules.patterns.arithmetic import Arithmetic, LayerSizes
from schedules.patterns.product import Product
from topi_ext.language.sizes import ceil_div

_FEWEST_COLUMNS = {True: 32, False: 8}  # of a tile, on tensor cores and without them
_MOST_GAIN = 12  # over FMA's rate: past it, memory holds a layer back


def instruction_for(product: Product, gpu: Gpu, any_depth: bool = False) -> Instruction | None:
    native = (row for row in TENSOR_CORES if row.runs_on(gpu))
    return next((row for row in native if row.takes(product, any_depth)), None)


def arithmetics(layer: LayerSizes, gpu: Gpu) -> list[Arithmetic]:
    def cycles(terms: int, speed: float) -> float:
        least = _FEWEST_COLUMNS[terms > 1]
        depth = layer.taps * ceil_div(layer.inputs, terms) * terms
        work = layer.row_count * depth * ceil_div(layer.outputs, least) * least * layer.groups
        return work * (1 / speed + 1 / _MOST_GAIN)

    found = [Arithmetic("float32", cycles(1, 1))]
    for row in TENSOR_CORES:
        assert row.types
        is_whole = layer.groups == 1 or layer.inputs % row.terms == 0
        if row.runs_on(gpu) and is_whole and row.types != SIGNED_BYTES:  # as fast as unsigned ones
            kind = "tf32" if row.needs_tf32 else row.types.right
            time = cycles(row.terms, row.speeds[0])
            found.append(Arithmetic(kind, time, row.types.left, row.terms))
    return found
