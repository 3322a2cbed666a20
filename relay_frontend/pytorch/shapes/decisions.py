"""A model's paths as one tree of conditions, and that as a formula with few of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy

from relay_frontend.pytorch.shapes.conditions import Point, function_of
from relay_frontend.pytorch.shapes.formulas import plain
from relay_frontend.pytorch.shapes.paths import Path
from relay_frontend.pytorch.shapes.proofs import is_impossible

Known = tuple[Any, ...]
"""The conditions on the way to a part of the tree."""


@dataclass(frozen=True)
class Branch:
    test: Any
    then: "Tree"
    otherwise: "Tree"


@dataclass(frozen=True)
class Leaf:
    path: Path | None
    """None where the model may run, but was not seen to."""
    known: Known


Tree: TypeAlias = Branch | Leaf
Formula: TypeAlias = Any
"""One of PyTorch's expressions, `nan`, or a `Branch` of formulas."""


def tree_of(paths: list[Path], known: Known = (), is_doubtful: bool = False) -> Tree | None:
    """None if the model fails wherever `known` holds, or if that is nowhere."""
    path = next((path for path in paths if _all_hold(known, path.point)), None)
    if path is not None:
        is_doubtful = False
    elif is_impossible(known):
        return None
    else:
        paths = [p for p in paths if not is_impossible([*known, *(c.expr for c in p.conditions)])]
        if not paths:
            return Leaf(None, known) if is_doubtful else None
        path = paths[0]
    sides = []
    for condition in path.conditions:
        if condition.expr not in known:
            others = [other for other in paths if not other.has(condition.expr)]
            if not condition.is_required:
                broken = (*known, sympy.Not(condition.expr))
                sides.append(
                    (condition.expr, tree_of(others, broken, is_doubtful or condition.is_open))
                )
            known = (*known, condition.expr)
    tree: Tree | None = None if path.error else Leaf(path, known)
    for test, otherwise in reversed(sides):
        tree = Branch(test, tree, otherwise) if tree and otherwise else tree or otherwise
    return tree


def formula_of(tree: Tree, sizes: dict[int, Any], meaning: dict[Any, Any]) -> Any:
    """A plain formula for one size, which `sizes` has by the id of each path."""

    def size_at(leaf: Leaf) -> Any:
        return sympy.nan if leaf.path is None else sympy.sympify(sizes[id(leaf.path)])

    def serves(formula: Formula, part: Tree) -> bool:
        return all(_gives(formula, size_at(leaf), leaf.known) for leaf in _leaves(part))

    def simplest(part: Tree) -> Formula:
        if isinstance(part, Leaf):
            return size_at(part)
        then, otherwise = simplest(part.then), simplest(part.otherwise)
        if then == otherwise or serves(then, part.otherwise):
            return then
        return otherwise if serves(otherwise, part.then) else Branch(part.test, then, otherwise)

    return sympy.Piecewise(*_pieces(simplest(tree), meaning))


def _all_hold(conditions: Known, point: Point) -> bool:
    return all(function_of(condition, point)(*point) for condition in conditions)


def _leaves(tree: Tree) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    else:
        yield from _leaves(tree.then)
        yield from _leaves(tree.otherwise)


def _gives(formula: Formula, size: Any, known: Known) -> bool:
    """Whether `formula` is proved to be `size` wherever `known` holds."""
    if isinstance(formula, Branch):
        sides = (formula.then, formula.test), (formula.otherwise, sympy.Not(formula.test))
        return all(_gives(side, size, (*known, test)) for side, test in sides)
    if formula == size:
        return True
    differs = [] if sympy.nan in (formula, size) else [sympy.Ne(formula, size, evaluate=False)]
    return is_impossible([*known, *differs])


def _pieces(formula: Formula, meaning: dict[Any, Any]) -> list[tuple[Any, Any]]:
    if not isinstance(formula, Branch):
        return [(plain(formula, meaning), True)]
    then = sympy.Piecewise(*_pieces(formula.then, meaning))
    return [(then, plain(formula.test, meaning)), *_pieces(formula.otherwise, meaning)]
