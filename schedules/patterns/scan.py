"""A reduction in which each result along an axis has the terms of the one before, and one more."""

from dataclasses import dataclass
from typing import Self

from schedules.kernel.access import uses
from schedules.kernel.nest import Nest
from schedules.patterns.reduction import Reduction
from topi_ext.language.sizes import same
from topi_ext.language.stage import Role, role_of


@dataclass(frozen=True)
class Scan(Reduction):
    axis: int

    @classmethod
    def match(cls, nest: Nest) -> Self | None:
        if role_of(nest.stage) != Role.SCAN or not nest.is_reduction:
            return None
        op = nest.stage.op
        k, *others = op.reduce_axis
        if others or not same(k.dom.min, 0) or not Reduction(nest).is_plain:
            return None
        for axis, own in enumerate(op.axis):
            if same(own.var + 1, k.dom.extent) and not uses(op.body[0].source[0], [own.var]):
                return cls(nest, axis)
        return None
