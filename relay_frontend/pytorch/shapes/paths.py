"""Every way that a model goes as its sizes vary, found by breaking one condition at a time."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from relay_frontend.pytorch.shapes.conditions import Condition, Point, breaking, variables
from relay_frontend.pytorch.shapes.dry_run import DryRun, NeedsDataError
from relay_frontend.pytorch.shapes.formulas import evaluate
from relay_frontend.pytorch.shapes.nests import resized, shapes, sizes
from relay_frontend.pytorch.shapes.symbolic_run import SymbolicRun, at

_FIRST_SIZE = 224
_MOST_PATHS = 64
_MOST_VALUES = 4  # of one size that the model turns into a Python number


@dataclass(frozen=True)
class Path:
    """The sizes that meet `conditions`, of which `point` is one, and what happens there."""

    point: Point
    conditions: list[Condition]
    outputs: Any
    error: ValueError | None

    def contains(self, point: Point) -> bool:
        return all(condition.holds(point) for condition in self.conditions)

    def has(self, expr: Any) -> bool:
        return any(condition.expr == expr for condition in self.conditions)

    def first_broken(self, point: Point) -> Condition | None:
        return next(
            (condition for condition in self.conditions if not condition.holds(point)), None
        )


def known_outputs(model: Any, args: Any, kwargs: Any) -> Any:
    """The outputs for inputs whose sizes are all numbers."""
    run = DryRun(model)
    outputs = run.outputs(args, kwargs)
    if any(isinstance(size, torch.SymInt | torch.SymFloat) for size in sizes(outputs)):
        raise NeedsDataError(
            f"the output shape of {run.places[0]}, {shapes(outputs)}, depends on a tensor's "
            "values; give the layer an output_shape_for method, or see register_output_shape"
        )
    return outputs


def explore(model: Any, args: Any, kwargs: Any, symbols: list[sympy.Symbol]) -> list[Path]:
    """The paths that were found, on some of which the model may fail."""
    paths: list[Path] = []
    fixed: collections.Counter[Any] = collections.Counter()
    for point, broken in _unexplored(paths, (_FIRST_SIZE,) * len(symbols)):
        if broken and broken.fixes is not None:
            fixed[broken.fixes] += 1
            if fixed[broken.fixes] == _MOST_VALUES:
                raise ValueError(
                    f"no one formula holds: {broken.place} needs the value of a size that depends "
                    f"on {_names(broken.fixes, symbols)}, as len(), int() and range() do; "
                    "give a number there, or give the layer an output_shape_for method"
                )
        if broken and len(paths) == _MOST_PATHS:
            raise ValueError(
                f"no one formula was found: the model goes over {_MOST_PATHS} different ways, the "
                f"last in {broken.place}; give a number for {_names(broken.expr, symbols)}, "
                "or give the layer an output_shape_for method"
            )
        paths.append(_follow(model, args, kwargs, symbols, point))
    return paths


def describe(point: Point, symbols: list[sympy.Symbol]) -> str:
    return ", ".join(f"{symbol} = {size}" for symbol, size in zip(symbols, point))


def _unexplored(paths: list[Path], first: Point) -> Iterator[tuple[Point, Condition | None]]:
    """Sizes on none of `paths`, and the condition that each breaks. `paths` grows."""
    yield first, None
    for path in paths:
        for condition in path.conditions:
            if condition.is_required:
                continue
            # The nearest first: a size far from one that works tends to fail for another reason.
            for point in sorted(breaking(condition, path.point), key=_distance_from(path.point)):
                if path.first_broken(point) is condition and not any(
                    other.contains(point) for other in reversed(paths)
                ):
                    yield point, condition


def _distance_from(origin: Point) -> Any:
    return lambda point: sum(abs(a - b) for a, b in zip(point, origin))


def _follow(model: Any, args: Any, kwargs: Any, symbols: list[Any], point: Point) -> Path:
    """Run with symbols, and again with numbers, since code may tell the two apart."""
    values = dict(zip(symbols, point))
    numbers = resized(
        lambda x: evaluate(x, values) if isinstance(x, sympy.Expr) else x, (args, kwargs)
    )
    run = SymbolicRun(model, symbols, point)
    outputs, error = _attempt(lambda: resized(run.restated, run.outputs(args, kwargs)))
    expected, refusal = _attempt(lambda: known_outputs(model, *numbers))
    if refusal is None and (error or at(point, outputs) != expected):
        raise ValueError(
            f"no formula was found: with {describe(point, symbols)} the output is "
            f"{shapes(expected)}, but with symbols {error or 'the model goes another way'}"
        ) from error
    return Path(point, list(run.conditions.values()), outputs, error or refusal)


def _attempt(run: Any) -> tuple[Any, ValueError | None]:
    try:
        return run(), None
    except NeedsDataError:
        raise
    except ValueError as error:
        return None, error


def _names(expr: Any, symbols: list[sympy.Symbol]) -> str:
    used = variables(len(symbols))
    return ", ".join(str(s) for s, variable in zip(symbols, used) if expr.has(variable))
