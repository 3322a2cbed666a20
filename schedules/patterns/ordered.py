"""Stages whose formulas would take quadratic time: the parts that every target writes alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.nest import Nest
from schedules.patterns.reduction import Reduction
from topi_ext.language.sizes import Shape, Size, as_index, least, shape_of
from topi_ext.language.stage import note


def element(nest: Nest, tensor: te.Tensor, *at: Size) -> Expr:
    return nest.kernel.evaluate(tensor(*map(as_index, at)), {})


def input_at(stage: te.Tensor, position: int) -> te.Tensor:
    """The stage's inputs are in the order in which its formula first reads them."""
    return stage.op.input_tensors[position]


def unsteered_shape(nest: Nest) -> list[Any]:
    """Of a scatter: terms that differ along these axes never meet, so threads may share them."""
    steered = list(note(nest.stage, "steered", ()))
    return [1 if axis in steered else size for axis, size in enumerate(nest.shape)]


@contextmanager
def landing(nest: Nest, at: Shape, k: Shape) -> Iterator[list[Expr]]:
    """A block that runs if a scatter's term lands inside the result, and where it does."""
    code, index = nest.kernel.code, Reduction(nest).destination(at, k)
    tests = [tirx.const(True, "bool")]
    for axis in note(nest.stage, "steered", ()):
        index[axis] = code.let(index[axis])
        tests += [index[axis] >= 0, index[axis] < nest.shape[axis]]
    with code.when(tirx.all(*tests)):
        yield index


@dataclass(frozen=True)
class Compaction:
    nest: Nest

    @property
    def blocks(self) -> Any:
        return shape_of(input_at(self.nest.stage, 1))[0] - 1

    def write_block(self, block: Expr) -> None:
        nest, code, size = self.nest, self.nest.kernel.code, int(note(self.nest.stage, "block"))
        mask, totals = input_at(nest.stage, 0), input_at(nest.stage, 1)
        cursor = code.variable(element(nest, totals, block))
        with code.when(cursor.value < element(nest, totals, block + 1)):
            with code.loop(least(shape_of(mask)[0] - block * size, size)) as i:
                with code.when(element(nest, mask, block * size + i)):
                    code.store(nest.memory, cursor.value, block * size + i)
                    cursor.set(cursor.value + 1)


@dataclass(frozen=True)
class Greedy:
    """Each run of one class is a task. Its result starts as 1, and survivors strike out others."""

    nest: Nest

    def class_of(self, item: Size) -> Expr:
        return element(self.nest, input_at(self.nest.stage, 1), item)

    @contextmanager
    def survivors(self, first: Expr) -> Iterator[tuple[Expr, Expr]]:
        """If a run starts at `first`: each of its survivors in turn, and the run's end."""
        nest, code, (count,) = self.nest, self.nest.kernel.code, self.nest.shape
        own, limit = code.named(self.class_of(first)), note(nest.stage, "limit")
        before = self.class_of(tirx.max(first - 1, 0))
        with code.when(tirx.any(first.equal(0), tirx.NE(before, own))):
            end, kept = code.variable(first + 1), code.variable(0)
            with code.repeat_while(
                tirx.all(end.value < count, self.class_of(least(end.value, count - 1)).equal(own))
            ):
                end.set(end.value + 1)
            last = code.named(end.value)
            with code.loop(last - first) as step:
                is_wanted = tirx.const(True, "bool") if limit is None else kept.value < int(limit)
                with code.when(tirx.all(code.load(nest.memory, first + step) > 0, is_wanted)):
                    kept.set(kept.value + 1)
                    yield first + step, last

    def strike(self, survivor: Expr, other: Expr) -> None:
        nest, code = self.nest, self.nest.kernel.code
        conflict = element(nest, input_at(nest.stage, 0), survivor, other)
        code.store(nest.memory, other, code.load(nest.memory, other) & (1 - conflict))


def sort_keys(nest: Nest) -> te.Tensor:
    return input_at(input_at(nest.stage, 0), 0)
