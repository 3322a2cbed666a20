"""Sorting and top-k through a heap of the best so far, which most elements never enter."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.loops import is_worth_threads, tasks
from schedules.patterns.sort import Sort
from topi_ext.language.sizes import Size, as_index, shape_of
from topi_ext.tensor.movement import replaced

Entry = tuple[Expr, Expr]  # a key, and its place, which breaks ties
_STEPS_A_KEY = 8  # on average, in telling whether a sort is worth threads


def each_line(nest: Nest, pattern: Sort, knobs: Knobs) -> AbstractContextManager[list[Expr]]:
    """A loop over the lines to sort, which threads share."""
    parallel = is_worth_threads([*shape_of(pattern.keys), _STEPS_A_KEY], knobs)
    return tasks(nest.kernel.code, replaced(nest.shape, pattern.axis, 1), parallel)


def sort(nest: Nest, knobs: Knobs) -> bool:
    if (pattern := Sort.match(nest)) is None:
        return False
    code = nest.kernel.code
    keys, axis = pattern.keys, pattern.axis
    count = nest.shape[axis]
    with code.when(as_index(count) > 0):
        with each_line(nest, pattern, knobs) as at:
            heap = _Heap(code, code.allocate(2 * count, "int64", "global"))
            with code.loop(2 * count) as i:
                code.store(heap.memory, i, as_index(int(np.iinfo("int64").max)))
            with code.loop(shape_of(keys)[axis]) as i:
                entry = code.named(nest.kernel.read(keys, *replaced(at, axis, i))), i
                with code.when(_precedes(entry, heap.entry(0))):
                    heap.replace_worst(entry, count)
            with code.loop(count) as taken:
                last = count - 1 - taken
                nest.store(replaced(at, axis, last), heap.entry(0)[1])
                key, place = map(code.named, heap.entry(last))
                heap.replace_worst((key, place), last)
    return True


def _precedes(a: Entry, b: Entry) -> Expr:
    return tirx.any(a[0] < b[0], tirx.all(a[0].equal(b[0]), a[1] < b[1]))


@dataclass(frozen=True)
class _Heap:
    code: Code
    memory: tirx.Buffer

    def entry(self, slot: Size) -> Entry:
        return self.code.load(self.memory, 2 * slot), self.code.load(self.memory, 2 * slot + 1)

    def replace_worst(self, entry: Entry, size: Size) -> None:
        code = self.code
        hole = code.variable(0)
        left = code.variable(1)
        with code.repeat_while(left.value < size):
            first = code.named(left.value)
            second = tirx.min(first + 1, as_index(size - 1))
            child = code.named(
                first + _precedes(self.entry(first), self.entry(second)).astype("int64")
            )
            left.set(as_index(size))
            with code.when(_precedes(entry, self.entry(child))):
                self._put(hole.value, self.entry(child))
                hole.set(child)
                left.set(2 * child + 1)
        self._put(hole.value, entry)

    def _put(self, slot: Expr, entry: Entry) -> None:
        for field, value in enumerate(entry):
            self.code.store(self.memory, 2 * slot + field, value)
