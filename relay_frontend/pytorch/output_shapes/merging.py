"""One formula for each output size, from the formulas of all of a model's paths."""

import warnings
from typing import Any

import numpy as np
import sympy

from .conditions import Condition, Point, breaking, function_of, neighbours, variables
from .formulas import plain
from .nests import resized, shapes, sizes
from .paths import Path, describe
from .symbolic_run import at

_MANY = 300


def merge(paths: list[Path], symbols: list[sympy.Symbol]) -> Any:
    """The outputs in the user's `symbols`, with a `Piecewise` where the paths differ."""
    first = paths[0]
    for path in paths:
        if _outline(path) != _outline(first):
            cases = (
                f"{shapes(at(p.point, p.outputs))} with {describe(p.point, symbols)}"
                for p in (first, path)
            )
            raise ValueError(f"no one formula holds: the output is {', but '.join(cases)}")
    meaning = dict(zip(variables(len(symbols)), symbols))
    _warn_of_forced_sizes(paths, meaning)

    owners = {
        point: index
        for index, path in enumerate(paths if len(paths) > 1 else ())
        for point in filter(path.contains, (path.point, *neighbours(path.point)))
    }
    merged = (
        _merge_size(by_path, paths, owners, meaning)
        for by_path in zip(*(sizes(path.outputs) for path in paths))
    )
    return resized(lambda _: next(merged), first.outputs)


def _outline(path: Path) -> Any:
    return resized(lambda x: 0 if _is_size(x) else x, path.outputs)


def _is_size(value: Any) -> bool:
    return type(value) is int or isinstance(value, sympy.Expr)


def _merge_size(
    by_path: tuple[Any, ...], paths: list[Path], owners: dict[Point, int], meaning: dict[Any, Any]
) -> Any:
    if not _is_size(by_path[0]):
        return by_path[0]
    formulas = [sympy.sympify(formula) for formula in by_path]
    if len(set(formulas)) == 1:
        result = plain(formulas[0], meaning)
    else:
        values = {formula: _values(formula, owners) for formula in dict.fromkeys(formulas)}
        right = np.array([values[formulas[owner]][i] for i, owner in enumerate(owners.values())])
        fits = {plain(formula, meaning): found == right for formula, found in values.items()}
        exprs = dict.fromkeys(
            c.expr for path in paths for c in path.conditions if not c.is_required
        )
        tests = {expr: _values(expr, owners).astype(bool) for expr in exprs}
        result = _decide(np.ones(len(owners), bool), fits, tests, meaning)
    return int(result) if result.is_Integer else result


def _values(expr: Any, points: dict[Point, int]) -> np.ndarray:
    function = function_of(expr, next(iter(points)))
    return np.array([function(*point) for point in points], object)


def _decide(
    among: np.ndarray, fits: dict[Any, np.ndarray], tests: dict[Any, np.ndarray], meaning: Any
) -> Any:
    """A formula that fits at all the points `among`, split by as few of `tests` as will do."""

    def misses(where: np.ndarray) -> int:
        return min(int((where & ~fit).sum()) for fit in fits.values())

    if not misses(among):
        return next(formula for formula, fit in fits.items() if fit[among].all())
    splitting = [test for test, holds in tests.items() if len(set(holds[among])) == 2]
    if not splitting:
        raise ValueError(f"no one formula was found: the size is one of {list(fits)}")
    test = min(splitting, key=lambda t: misses(among & tests[t]) + misses(among & ~tests[t]))
    then, otherwise = (
        _decide(among & s, fits, tests, meaning) for s in (tests[test], ~tests[test])
    )
    return sympy.Piecewise((then, plain(test, meaning)), (otherwise, True))


def _warn_of_forced_sizes(paths: list[Path], meaning: dict[Any, Any]) -> None:
    """State the equations without which the model fails, such as that of a channel count."""
    options = []
    for path in paths:
        needs: dict[Any, str] = {}
        for condition in path.conditions:
            # A layer's later equations in the same symbols tend to follow from its first.
            key = condition.place, frozenset(condition.expr.free_symbols)
            if key not in needs and _is_forced(condition, path, paths):
                needs[key] = _equation(condition, meaning)
        if not needs:
            return
        options.append(" and ".join(needs.values()))
    warnings.warn(
        "the shape holds only at sizes that the model takes, and it needs "
        + ", or ".join(dict.fromkeys(options)),
        stacklevel=4,
    )


def _is_forced(condition: Condition, path: Path, paths: list[Path]) -> bool:
    if not isinstance(condition.expr, sympy.Eq):
        return False
    others = breaking(condition, path.point)
    working = sum(any(other.contains(point) for other in paths) for point in others)
    # Some equations fail only at the smallest sizes, and broadcasting lets a few sizes through.
    return len(others) > _MANY and working < len(others) / 2


def _equation(condition: Condition, meaning: dict[Any, Any]) -> str:
    left, right = sorted(condition.expr.args, key=lambda side: side.is_number)
    return f"{plain(left, meaning)} = {plain(right, meaning)} in {condition.place}"
