"""A dry run with symbolic sizes: a formula, and the conditions under which it holds.

Each symbol has a value, which decides every branch on it. PyTorch's operators branch mostly to
choose strides, so each is tried alone at sizes that go the other way, and only the conditions that
bear on its shape are kept.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch

from relay_frontend.pytorch.internals import ConstantSource, DimDynamic, ShapeEnv
from relay_frontend.pytorch.shapes.conditions import (
    Condition,
    Point,
    breaking,
    function_of,
    variables,
)
from relay_frontend.pytorch.shapes.dry_run import DryRun
from relay_frontend.pytorch.shapes.formulas import evaluate, plain
from relay_frontend.pytorch.shapes.nests import Blank, blanks, mapped, resized, sizes

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class _Recorder(ShapeEnv):
    """Reports each branch and learns nothing from it, so that no symbol becomes its value."""

    def __init__(self, note: Callable[[Any, Any], None]) -> None:
        super().__init__(specialize_zero_one=False, duck_shape=False)
        self._note = note

    def evaluate_sym_node(self, sym_node: Any, *args: Any, **kwargs: Any) -> Any:
        if sym_node.hint is None:  # it depends on data
            return super().evaluate_sym_node(sym_node, *args, **kwargs)
        if sym_node.expr.free_symbols:
            self._note(sym_node.expr, sym_node.hint)
        return sympy.sympify(sym_node.hint)


class SymbolicRun(DryRun):
    def __init__(self, model: Any, symbols: list[sympy.Symbol], point: Point) -> None:
        env = _Recorder(self._note)
        super().__init__(model, env)
        self.conditions: dict[Any, Condition] = {}
        self._point = point
        self._pending: dict[Any, Condition] | None = None  # those of the running operator
        self._breaking: dict[Any, list[Point]] = {}
        self._judged: set[str] = set()
        self._values = {}
        for index, (symbol, value) in enumerate(zip(symbols, point)):
            source = ConstantSource(f"size{index}")
            expr = env.create_symbol(value, source, DimDynamic.DYNAMIC)
            self._values[symbol] = env.create_symintnode(expr, hint=value)
        ours = [value.node.expr for value in self._values.values()]
        self._users = dict(zip(ours, symbols))
        self._variables = dict(zip(ours, variables(len(point))))

    def restated(self, size: Any) -> Any:
        """A symbolic size as an expression of `variables`."""
        return size.node.expr.xreplace(self._variables) if isinstance(size, _SYMBOLIC) else size

    def to_user(self, size: Any) -> Any:
        if not isinstance(size, _SYMBOLIC):
            return size
        formula = plain(size.node.expr, self._users)
        return int(formula) if formula.is_Integer else formula

    def from_user(self, size: Any) -> Any:
        return evaluate(size, self._values) if isinstance(size, sympy.Expr) else size

    def call_operator(self, func: Any, args: Any, kwargs: Any) -> Any:
        given = blanks((args, kwargs))  # beforehand, since an operator may reshape in place
        met: dict[Any, Condition] = {}
        self._pending = met
        try:
            result = func(*args, **kwargs)
        except Exception:
            self.conditions |= met
            raise
        finally:
            self._pending = None
        if met:
            given = resized(self.restated, given)
            if (call := f"{id(func)} {func} {given}") not in self._judged:
                self._judged.add(call)
                self._judge(list(met.values()), func, given, resized(self.restated, blanks(result)))
        return result

    def _note(self, expr: Any, value: Any) -> None:
        expr = expr.xreplace(self._variables)
        place = self.places[-1]
        is_own = self._pending is None
        if isinstance(value, bool):
            condition = Condition(expr if value else sympy.Not(expr), place, is_open=is_own)
        else:
            fixed = sympy.Eq(expr, value, evaluate=False)
            condition = Condition(fixed, place, fixes=expr, is_open=is_own)
        if condition.expr not in self.conditions:
            noted = self.conditions if self._pending is None else self._pending
            noted[condition.expr] = condition

    def _judge(self, met: list[Condition], func: Any, given: Any, result: Any) -> None:
        """Keep those of an operator's conditions that it needs, or that change its result."""
        known = set(variables(len(self._point)))
        if any(getattr(size, "free_symbols", known) - known for size in sizes((given, result))):
            self.conditions |= {condition.expr: condition for condition in met}  # cannot be tried
            return
        probes = {condition: self._probes(condition, self.conditions.values()) for condition in met}
        points = dict.fromkeys(point for some in probes.values() for point in some)
        verdicts = {point: _agrees(func, given, result, point) for point in points}
        wrong = [point for point, verdict in verdicts.items() if verdict is False]
        operators = [condition for condition in self.conditions.values() if not condition.is_open]
        for condition, some in probes.items():
            failed = [verdicts[point] is None for point in some]
            if some and all(failed):
                self.conditions[condition.expr] = dataclasses.replace(condition, is_required=True)
            elif not all(map(condition.holds, wrong)) or (
                isinstance(condition.expr, sympy.Eq) and any(failed) and condition.fixes is None
            ):
                self.conditions[condition.expr] = condition
            elif not some and len(operators) < len(self.conditions):
                # The model's own branches keep the search away, though perhaps not every size.
                beyond = self._probes(condition, operators)
                if any(_agrees(func, given, result, point) is False for point in beyond):
                    self.conditions[condition.expr] = dataclasses.replace(condition, is_open=True)

    def _probes(self, condition: Condition, before: Iterable[Condition]) -> list[Point]:
        """A few sizes, small and large, that meet those `before` and then break `condition`."""
        if condition.expr not in self._breaking:
            self._breaking[condition.expr] = breaking(condition, self._point)
        earlier = [function_of(other.expr, self._point) for other in before]
        by_change: dict[tuple[bool, ...], list[Point]] = {}
        for point in self._breaking[condition.expr]:
            change = tuple(a != b for a, b in zip(point, self._point))
            by_change.setdefault(change, []).append(point)
        found: list[Point] = []
        for change, points in by_change.items():
            if sum(change) > 1 and found:  # several sizes move only where one alone cannot
                continue
            for order, count in ((points, 2), (points[len(points) // 2 :], 1), (points[::-1], 1)):
                reaching = (point for point in order if all(holds(*point) for holds in earlier))
                found += itertools.islice(reaching, count)
        return found


def at(point: Point, nest: Any) -> Any:
    """A nest of restated sizes, with `point` put in."""
    return resized(
        lambda x: function_of(x, point)(*point) if isinstance(x, sympy.Basic) else x, nest
    )


def _agrees(func: Any, given: Any, result: Any, point: Point) -> bool | None:
    """Whether `func` gives `result` at `point` too, or None if it fails there."""
    try:
        args, kwargs = mapped(
            lambda x: torch.empty(x.shape, dtype=x.dtype) if isinstance(x, Blank) else x,
            at(point, given),
        )
        return bool(blanks(func(*args, **kwargs)) == at(point, result))
    except Exception:  # operators refuse sizes with errors of many types
        return None
