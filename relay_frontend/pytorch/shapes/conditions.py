"""What a run found true of its sizes, and the search for sizes at which that changes."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import sympy

from relay_frontend.pytorch.shapes.formulas import as_function

Point = tuple[int, ...]
"""A value for each symbol."""

_LARGE = [base + step for base in (3**7, 2**12, 10**4, 2**15, 10**5, 2**20) for step in (-1, 0, 1)]
# The sizes that the search tries: the more combinations a kind of change has, the fewer.
_ALONE = range(1, 1101)  # for one axis
_TOGETHER = range(1, 301)  # for several axes that take the same size
_CROSSED = range(1, 33)  # for two axes, each size with every other


@functools.cache
def variables(count: int) -> tuple[sympy.Symbol, ...]:
    """The symbols that every run's expressions are restated in."""
    return tuple(sympy.Symbol(f"size{i}", integer=True, positive=True) for i in range(count))


def function_of(expr: Any, point: Point) -> Callable[..., Any]:
    return as_function(expr, variables(len(point)))


@dataclass(frozen=True)
class Condition:
    expr: Any
    place: str = field(compare=False)
    is_required: bool = False
    """Whether the model fails where this is false, rather than going another way."""
    fixes: Any = None
    """The expression that was turned into a Python number, if that is what happened."""
    is_open: bool = False
    """Whether sizes that the search misses may break it, as with any branch in the model's code."""

    def holds(self, point: Point) -> bool:
        return bool(function_of(self.expr, point)(*point))


@functools.lru_cache(maxsize=8)
def neighbours(point: Point) -> list[Point]:
    """`point` with one size changed, with two, and with all."""
    axes = range(len(point))
    pairs = list(itertools.combinations(axes, 2))
    changes = [
        *({axis: size} for axis in axes for size in (*_ALONE, *_LARGE)),
        *(dict.fromkeys(group, size) for group in (*pairs, axes) for size in (*_TOGETHER, *_LARGE)),
        *({a: x, b: y} for a, b in pairs for x in _CROSSED for y in _CROSSED),
    ]
    return list(dict.fromkeys(tuple(map(change.get, axes, point)) for change in changes))


def breaking(condition: Condition, point: Point) -> list[Point]:
    """The sizes around `point` at which `condition` is false; those that change fewest first."""
    named = {abs(int(n)) + step for n in condition.expr.atoms(sympy.Number) for step in (-1, 0, 1)}
    far = [
        (*point[:axis], size, *point[axis + 1 :])
        for axis in range(len(point))
        for size in sorted(named)
        if size > _ALONE[-1]
    ]
    holds = function_of(condition.expr, point)
    return [other for other in (*far, *neighbours(point)) if not holds(*other)]
