"""The places of integer keys in their order, of which equal ones keep theirs."""

from dataclasses import dataclass
from typing import Self

from tvm import te

from schedules.kernel.nest import Nest
from topi_ext.language.expressions import dtype_of
from topi_ext.language.matching import is_declared_by
from topi_ext.language.stage import Role, note
from topi_ext.tensor.selection import places_in_order


@dataclass(frozen=True)
class Sort:
    keys: te.Tensor
    axis: int

    @classmethod
    def match(cls, nest: Nest) -> Self | None:
        axis = note(nest.stage, "axis")

        def declare(ranks: te.Tensor) -> te.Tensor:
            (keys,) = ranks.op.input_tensors
            return places_in_order(keys, axis, note(nest.stage, "count"))

        if not is_declared_by(nest.stage, Role.SORT, declare):
            return None
        (keys,) = nest.stage.op.input_tensors[0].op.input_tensors
        return cls(keys, axis) if dtype_of(keys) == "int64" else None
