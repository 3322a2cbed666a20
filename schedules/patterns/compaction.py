"""The positions at which a mask holds. Its running counts say where each block's go."""

from dataclasses import dataclass
from typing import Self

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.nest import Nest
from topi_ext.language.expressions import dtype_of
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import Size, as_index, ceil_div, least, shape_of
from topi_ext.language.stage import Role, note
from topi_ext.tensor.selection import MASK_BLOCK, compacted


@dataclass(frozen=True)
class Compaction:
    nest: Nest
    mask: te.Tensor
    totals: te.Tensor

    @classmethod
    def match(cls, nest: Nest) -> Self | None:
        def declare(mask: te.Tensor, totals: te.Tensor, *_: te.Tensor) -> te.Tensor:
            return compacted(mask, totals, note(nest.stage, "count"))

        if not is_declared_by(nest.stage, Role.COMPACTION, declare) or not nest.owns_memory:
            return None
        mask, totals, *_ = nest.stage.op.input_tensors
        return cls(nest, mask, totals) if dtype_of(mask) == "bool" else None

    @property
    def blocks(self) -> Size:
        return shape_of(self.totals)[0] - 1

    @property
    def tasks(self) -> Size:
        """One more than the blocks, so that even an empty mask has one."""
        return shape_of(self.totals)[0]

    def write_task(self, task: Expr) -> None:
        with self.nest.kernel.code.when(task < self.blocks):
            self._write_block(task)
        self._clear_share(task)

    def _write_block(self, block: Expr) -> None:
        nest = self.nest
        kernel = self.nest.kernel
        code = self.nest.kernel.code
        start = block * MASK_BLOCK
        cursor = code.variable(kernel.read(self.totals, block))
        with code.when(cursor.value < kernel.read(self.totals, block + 1)):
            with code.loop(least(shape_of(self.mask)[0] - start, MASK_BLOCK)) as i:
                with code.when(kernel.read(self.mask, start + i)):
                    with code.when(cursor.value < nest.shape[0]):
                        code.store(nest.memory, cursor.value, start + i)
                    cursor.set(cursor.value + 1)

    def _clear_share(self, task: Expr) -> None:
        """The entries beyond the last position are zeros."""
        nest = self.nest
        code = self.nest.kernel.code
        (count,) = nest.shape
        share = ceil_div(count, self.tasks)
        first = code.named(tirx.max(task * share, nest.kernel.read(self.totals, self.blocks)))
        with code.loop(least((task + 1) * share, count) - first) as i:
            code.store(nest.memory, first + i, as_index(0))
