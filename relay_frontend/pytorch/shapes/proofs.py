"""Proofs that no sizes meet some conditions. They may fail to be found, but are never wrong."""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import sympy
from sympy.core.relational import Relational

from relay_frontend.pytorch.shapes.formulas import plain

Facts = frozenset[Any]

_MOST_CASES = 600  # of one proof: enough for every remainder of a stride of 32 and a window of 7


def is_impossible(conditions: Iterable[Any]) -> bool:
    """`conditions` are PyTorch's expressions, of symbols that are positive integers."""
    return any(map(_is_refuted, _independent(frozenset(map(_plain, conditions)))))


@functools.lru_cache(maxsize=4096)
def _plain(condition: Any) -> Any:
    return plain(condition, {})


@functools.lru_cache(maxsize=4096)
def _is_refuted(facts: Facts) -> bool:
    budget = iter(range(_MOST_CASES))

    @functools.cache
    def refuted(facts: Facts) -> bool:
        if next(budget, None) is None:
            return False
        values = _values_of_terms(facts)
        if sympy.false in facts or not all(values.values()):
            return True
        cases = _cases(facts, values)
        return bool(cases) and all(any(map(refuted, _independent(case))) for case in cases)

    return refuted(facts)


def _independent(facts: Iterable[Any]) -> list[Facts]:
    """The facts in groups that share no symbol."""
    groups: list[set[Any]] = []
    for fact in sorted((p for f in facts for p in sympy.And.make_args(f.to_nnf(False))), key=str):
        linked = [g for g in groups if any(fact.free_symbols & f.free_symbols for f in g)]
        groups = [g for g in groups if g not in linked] + [{fact}.union(*linked)]
    return list(map(frozenset, groups))


def _values_of_terms(facts: Facts) -> dict[Any, list[Any]]:
    """For each term that is compared with numbers, those near them that it may take."""
    tests = collections.defaultdict(list)
    for fact in facts:
        if isinstance(fact, Relational) and not fact.has(sympy.Float):
            offset, rest = (fact.lhs - fact.rhs).as_coeff_Add()
            scale, term = rest.as_content_primitive()
            if term.could_extract_minus_sign():
                scale, term = -scale, -term
            tests[term].append((fact.func, scale, offset))
    return {
        term: [
            value
            for value in _near([-offset / scale for _, scale, offset in some], term)
            if all(relation(scale * value + offset, 0) for relation, scale, offset in some)
        ]
        for term, some in tests.items()
    }


def _near(bounds: list[Any], term: Any) -> set[Any]:
    """A value from each stretch between `bounds`, and two wherever it has two."""
    bounds = [*bounds, sympy.S.Zero]
    values = {sympy.floor(bound) + step for bound in bounds for step in range(-2, 3)}
    if not term.is_integer:
        values |= {(a + b) / 2 for a, b in itertools.product(bounds, bounds)}
    return {value for value in values if value > 0 or not term.is_positive}


def _cases(facts: Facts, values: dict[Any, list[Any]]) -> list[Facts]:
    """Simpler sets of facts, of which one holds wherever these do; none if there is no way."""
    ordered = sorted(facts, key=sympy.count_ops)

    def put(old: Any, new: Any) -> Facts:
        return frozenset(fact.xreplace({old: new}) for fact in facts)

    for term, some in values.items():
        if term.is_Symbol and len(some) == 1:
            return [put(term, some[0])]
    for fact in ordered:
        if isinstance(fact, sympy.Or):
            return [facts - {fact} | {option} for option in fact.args]
        for symbol, stride in _strides(fact):  # each remainder leaves one floor less
            return [put(symbol, stride * symbol - rest) for rest in range(stride)]
        for extreme in fact.atoms(sympy.Max, sympy.Min):
            beats = sympy.Ge if isinstance(extreme, sympy.Max) else sympy.Le
            return [
                put(extreme, winner) | {beats(winner, other) for other in extreme.args}
                for winner in extreme.args
            ]
    return []


def _strides(fact: Any) -> Iterator[tuple[Any, int]]:
    """Each symbol that is divided by a number and rounded, with that number."""
    for rounded in sympy.ordered(fact.atoms(sympy.floor, sympy.ceiling)):
        for term, factor in rounded.args[0].as_coefficients_dict().items():
            if term.is_Symbol and factor.is_Rational and 1 < factor.q <= _MOST_CASES:
                yield term, factor.q
