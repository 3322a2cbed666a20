"""A nest is what a rule is offered: one stored stage, with the elementwise stages after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.knobs import Knobs
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, is_one, ravel, same, shape_of
from topi_ext.language.stage import key_of

if TYPE_CHECKING:
    from schedules.kernel.writer import Kernel


@dataclass(frozen=True, eq=False)
class Nest:
    """One loop nest to write: `stage`, and the elementwise stages that lead from it to `output`.

    `order` gives, for each axis of the output, the axis of `stage` that it follows.
    """

    kernel: "Kernel"
    stage: te.Tensor
    output: te.Tensor
    order: Sequence[int | None]

    @property
    def shape(self) -> list[Size]:
        return shape_of(self.stage)

    @property
    def is_reduction(self) -> bool:
        return is_reduction(self.stage)

    @property
    def itemsize(self) -> int:
        """The bytes of an element, before the epilogue or after it: whichever is more."""
        return max(np.dtype(dtype_of(tensor)).itemsize for tensor in (self.stage, self.output))

    def axes_inside(self, axis: int) -> list[int]:
        """The stage's axes that vary faster than `axis` in the output."""
        order = [a for a in self.order if a is not None]
        return [a for a in order[order.index(axis) + 1 :] if not is_one(self.shape[a])]

    def position(self, at: Shape) -> Expr:
        """Where in the output's memory the result for `stage[at]` goes."""
        return ravel(self._output_index(at), shape_of(self.output))

    @property
    def memory(self) -> tirx.Buffer:
        return self.kernel.memory[key_of(self.output)]

    @property
    def owns_memory(self) -> bool:
        """Whether `memory` holds just `stage`, as it is, so that an algorithm may work in it."""
        return key_of(self.stage) == key_of(self.output)

    def epilogue(self, at: Shape, value: Expr) -> Expr:
        """The output's element, from `value`, which is `stage[at]`."""
        if key_of(self.stage) == key_of(self.output):
            return value
        return self.kernel.value(
            self.output, self._output_index(at), {key_of(self.stage): lambda _: value}
        )

    def store(self, at: Shape, value: Expr) -> None:
        self.kernel.code.store(self.memory, self.position(at), self.epilogue(at, value))

    def _output_index(self, at: Shape) -> Shape:
        return [0 if axis is None else at[axis] for axis in self.order]


@dataclass(frozen=True)
class InnerNest(Nest):
    """A nest whose output is the stage of `outer`, or a part of it, in other terms."""

    outer: Nest
    locate: Callable[[Shape], Shape]  # from an index into the output to one into that stage
    has_outer_axes: bool = False  # whether the stages' axes are the same, and only the last is cut

    @classmethod
    def of(cls, nest: Nest, outer: Nest, locate: Callable[[Shape], Shape]) -> "InnerNest":
        sizes = zip(nest.shape[:-1], outer.shape, strict=False)
        is_alike = all(axis in (place, None) for place, axis in enumerate(nest.order))
        is_alike &= nest.stage.ndim == outer.stage.ndim and all(same(*pair) for pair in sizes)
        return cls(nest.kernel, nest.stage, nest.output, nest.order, outer, locate, is_alike)

    def axes_inside(self, axis: int) -> list[int]:
        is_last = self.has_outer_axes and axis == self.stage.ndim - 1
        return self.outer.axes_inside(axis) if is_last else []

    def position(self, at: Shape) -> Expr:
        return self.outer.position(self.locate(self._output_index(at)))

    @property
    def memory(self) -> tirx.Buffer:
        return self.outer.memory

    @property
    def owns_memory(self) -> bool:
        return False

    def epilogue(self, at: Shape, value: Expr) -> Expr:
        return self.outer.epilogue(self.locate(self._output_index(at)), super().epilogue(at, value))


# Writes the nest and returns True, or declines: writes nothing, and returns False.
Rule = Callable[[Nest, Knobs], bool]


def is_reduction(stage: te.Tensor) -> bool:
    return isinstance(stage.op, te.ComputeOp) and isinstance(stage.op.body[0], tirx.Reduce)
