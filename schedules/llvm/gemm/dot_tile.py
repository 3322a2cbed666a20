"""The GEMM core for a few columns, as a mask's or a depth map's: its lanes run along the depth."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tvm import tirx

from schedules.instructions import FLOATS, Instruction
from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.long_sums import PlainSum
from schedules.llvm.cpu import Cpu
from schedules.llvm.gemm.register_tile import Tile
from schedules.llvm.gemm.totals import Left, Totals
from schedules.llvm.loops import sum_of_lanes
from schedules.patterns.product import Product
from topi_ext.language.sizes import Shape, Size

_MOST_COLUMNS = 4
_MOST_ROWS = 8
_FEWEST_STEPS = 8  # in depth, to pay for adding up the lanes


@dataclass(frozen=True)
class DotTile(Tile):
    """Each of its `vectors` is one column."""

    @staticmethod
    def suits(product: Product, cpu: Cpu) -> bool:
        sizes = [product.columns, *product.depth]
        if product.types != FLOATS or not all(isinstance(size, int) for size in sizes):
            return False
        lanes = cpu.lanes("float32")
        is_deep = (
            product.depth[-1] % lanes == 0 and estimate(product.depth) >= _FEWEST_STEPS * lanes
        )
        is_narrow = product.groups == 1 and 0 < product.columns <= min(_MOST_COLUMNS, lanes // 2)
        return is_deep and is_narrow and product.reads_depth_in_order

    @classmethod
    def _all_for(cls, product: Product, row: Instruction, cpu: Cpu) -> list[Tile]:
        columns = product.columns
        step = replace(row, terms=cpu.lanes("float32"))
        most = min((cpu.registers - 1) // columns - 1, _MOST_ROWS)
        return [cls(rows, columns, 1, step, product.types) for rows in range(1, most + 1)]

    def _totals(self, code: Code) -> Totals:
        return _DotTotals(code, self.rows, self.vectors, self.depth_step)


class _DotTotals(Totals):
    def __init__(self, code: Code, rows: int, columns: int, lanes: int) -> None:
        super().__init__(code, rows, columns, lanes, "float32")
        self._by_lane = Totals(code, rows, columns, lanes, "float32")

    @contextmanager
    def summing(self, depth: Shape) -> Iterator[PlainSum]:
        code, lanes = self._code, self._lanes
        with self._by_lane.summing(depth) as loops:
            yield loops
        with code.unrolled(self._rows * self._vectors) as slot:
            one = code.allocate(lanes, "float32")
            with code.vector(lanes) as lane:
                code.store(one, lane, code.load(self._by_lane.memory, slot * lanes + lane))
            code.store(self.memory, slot, sum_of_lanes(code, one, lanes))

    def add(self, left: Left, panels: tirx.Buffer, start: Size) -> None:
        code, lanes, totals = self._code, self._lanes, self._by_lane.memory
        with code.unrolled(self._rows) as row, code.unrolled(self._vectors) as column:
            with code.vector(lanes) as lane:
                slot = (row * self._vectors + column) * lanes + lane
                term = left(row, lane) * code.load(panels, start + column * lanes + lane)
                code.store(totals, slot, term + code.load(totals, slot))
