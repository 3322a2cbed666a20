"""One formula for each output size, from the formulas of all of a model's paths."""

import warnings
from typing import Any

import sympy

from relay_frontend.pytorch.shapes.conditions import (
    Condition,
    breaking,
    function_of,
    neighbours,
    variables,
)
from relay_frontend.pytorch.shapes.decisions import formula_of, tree_of
from relay_frontend.pytorch.shapes.formulas import divides_floats, evaluate, plain
from relay_frontend.pytorch.shapes.nests import resized, shapes, sizes
from relay_frontend.pytorch.shapes.paths import Path, describe
from relay_frontend.pytorch.shapes.symbolic_run import at

_MANY = 300


def merge(explored: list[Path], symbols: list[sympy.Symbol]) -> Any:
    """The outputs in the user's `symbols`, with a `Piecewise` where the paths differ."""
    paths = [path for path in explored if path.error is None]
    if not paths:
        raise ValueError(f"{explored[0].error} (with {describe(explored[0].point, symbols)})")
    first = paths[0]
    for path in paths:
        if _outline(path) != _outline(first):
            cases = (
                f"{shapes(at(p.point, p.outputs))} with {describe(p.point, symbols)}"
                for p in (first, path)
            )
            raise ValueError(f"no one formula holds: the output is {', but '.join(cases)}")
    for path in paths:
        _require_exact_quotients(path, symbols)
    meaning = dict(zip(variables(len(symbols)), symbols))
    _warn_of_forced_sizes(paths, meaning)

    tree = tree_of(sorted(explored, key=lambda path: path.error is not None))
    assert tree is not None

    def merge_size(*by_path: Any) -> Any:
        if not _is_size(by_path[0]):
            return by_path[0]
        formula = formula_of(tree, dict(zip(map(id, paths), by_path)), meaning)
        return int(formula) if formula.is_Integer else formula

    merged = map(merge_size, *(sizes(path.outputs) for path in paths))
    return resized(lambda _: next(merged), first.outputs)


def _outline(path: Path) -> Any:
    return resized(lambda x: 0 if _is_size(x) else x, path.outputs)


def _is_size(value: Any) -> bool:
    return type(value) is int or isinstance(value, sympy.Expr)


def _require_exact_quotients(path: Path, symbols: list[sympy.Symbol]) -> None:
    """A formula's quotients are exact, but in floating point 49 * (1 / 49) is less than 1."""
    for size in filter(divides_floats, sizes(path.outputs)):
        formula = plain(size, {})
        function = function_of(size, path.point)
        for point in filter(path.contains, neighbours(path.point)):
            exact = evaluate(formula, dict(zip(variables(len(point)), point)))
            if isinstance(rounded := function(*point), int) and rounded != exact:
                raise ValueError(
                    f"no one formula holds: with {describe(point, symbols)}, rounding a quotient "
                    f"makes a size {rounded} and not {exact}; divide with //, or give numbers"
                )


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
