"""A greedy choice, as in NMS, turned round: each survivor strikes out the items after it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.nest import Nest
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import Size, least
from topi_ext.language.stage import Role, note
from topi_ext.tensor.selection import greedy_choice


@dataclass(frozen=True)
class Greedy:
    """Each run of one class is a task. The result starts as all ones."""

    nest: Nest
    conflicts: te.Tensor
    classes: te.Tensor
    limit: int | None

    @classmethod
    def match(cls, nest: Nest) -> Self | None:
        limit = note(nest.stage, "limit")

        def declare(conflicts: te.Tensor, classes: te.Tensor) -> te.Tensor:
            return greedy_choice(conflicts, classes, limit)

        if not is_declared_by(nest.stage, Role.GREEDY, declare) or not nest.owns_memory:
            return None
        conflicts, classes = nest.stage.op.input_tensors
        return cls(nest, conflicts, classes, limit)

    @contextmanager
    def survivors(self, first: Expr) -> Iterator[tuple[Expr, Expr]]:
        """If a run starts at `first`: each of its survivors in turn, and the run's end."""
        nest = self.nest
        code = self.nest.kernel.code
        (count,) = nest.shape
        own = code.named(self._class_of(first))
        before = self._class_of(tirx.max(first - 1, 0))
        with code.when(tirx.any(first.equal(0), tirx.NE(before, own))):
            end = code.variable(first + 1)
            kept = code.variable(0)
            is_alike = self._class_of(least(end.value, count - 1)).equal(own)
            with code.repeat_while(tirx.all(end.value < count, is_alike)):
                end.set(end.value + 1)
            last = code.named(end.value)
            is_wanted = tirx.const(True, "bool") if self.limit is None else kept.value < self.limit
            with code.loop(last - first) as step:
                with code.when(tirx.all(code.load(nest.memory, first + step) > 0, is_wanted)):
                    kept.set(kept.value + 1)
                    yield first + step, last

    def strike(self, survivor: Expr, other: Expr) -> None:
        memory = self.nest.memory
        code = self.nest.kernel.code
        conflict = self.nest.kernel.read(self.conflicts, survivor, other)
        code.store(memory, other, code.load(memory, other) & (1 - conflict))

    def _class_of(self, item: Size) -> Expr:
        return self.nest.kernel.read(self.classes, item)
