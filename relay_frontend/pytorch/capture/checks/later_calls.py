"""A model's calls after any number of others, with all that keeps changing taken as unknown."""

import collections
import itertools
import random
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from relay_frontend.pytorch.capture.mutation import targets_of
from relay_frontend.pytorch.capture.objects.holders import (
    NUMPY_RANDOM,
    PYTHON_RANDOM,
    Contents,
    Holder,
)
from relay_frontend.pytorch.capture.objects.preserving import ABSENT, Change, Snapshot
from relay_frontend.pytorch.internals import tree_leaves
from relay_frontend.pytorch.nodes import name_of

_LONG_HISTORY = 2**16  # entries, in a container that every call adds to
_MOST_PATHS = 32  # each takes a trace
_RARE = 0.01  # the chance of a draw so low, or so high
_GENERATORS: dict[str, Any] = {PYTHON_RANDOM: random, NUMPY_RANDOM: np.random}


def later_results(
    call: Callable[[], Any], holders: list[Holder], changes: list[Change]
) -> list[Any]:
    """What `call` gives on each way through its branches on what `changes` keep changing."""
    unknown = _Unknown()
    results: list[Any] = []
    _age(holders, changes, unknown)
    aged = Snapshot(holders)
    pending: list[list[bool]] = [[]]
    while pending:
        if len(results) == _MOST_PATHS:
            raise ValueError("a later call may go too many ways")
        planned = pending.pop()
        unknown.planned = planned
        unknown.answers = []
        results.append(call())
        if not (answers := unknown.answers):
            return results
        pending += [[*answers[:place], True] for place in range(len(planned), len(answers))]
        changes = aged.changes()
        aged.restore()
        if _age(holders, changes, unknown):  # a branch changed something else, which any may read
            aged = Snapshot(holders)
            pending = [[]]
    unknown.planned, unknown.answers = [], []
    return [*results, call()]  # this one sees what the last path wrote into tensors


def results_of_rare_draws(call: Callable[[], Any], changes: list[Change]) -> list[Any]:
    """What `call` gives when it first draws a very low number, and a very high one.

    A few calls alone may well take the same side of `if random.random() < p`.
    """
    results = []
    for path in _GENERATORS.keys() & {change.holder.path for change in changes}:
        for least in (0, 1 - _RARE):
            _seed_to_draw(_GENERATORS[path], least, least + _RARE)
            results.append(call())
    return results


def _seed_to_draw(generator: Any, least: float, most: float) -> None:
    for seed in itertools.count():
        generator.seed(seed)
        if least <= generator.random() <= most:
            generator.seed(seed)
            return


def _age(holders: list[Holder], changes: list[Change], unknown: "_Unknown") -> bool:
    """Make what changed look as it may after any number of calls. False if it already does."""
    entries = collections.defaultdict[Holder, Contents](dict)
    for change in changes:
        container = change.holder.container
        if isinstance(container, np.ndarray):
            for holder in holders:
                keys = [key for key, value in holder.read().items() if value is container]
                entries[holder] |= dict.fromkeys(keys, unknown)
        elif len(entries[change.holder]) < _LONG_HISTORY:
            entries[change.holder] |= _aged_entries(change, unknown)
    before = Snapshot([holder for holder in entries if entries[holder]])
    for holder in before.holders:
        holder.write(holder.read() | entries[holder])
    return before.has_changed()


def _aged_entries(change: Change, unknown: "_Unknown") -> Contents:
    container = change.holder.container
    old = change.old
    new = change.new
    if old is unknown or isinstance(old, bytes):  # bytes are a generator's state
        return {}
    if isinstance(container, set):
        is_long = len(container) >= _LONG_HISTORY
        return {} if is_long else {number: number for number in range(-_LONG_HISTORY, 0)}
    if old is not ABSENT:
        if type(old) is type(new) is list:
            if any(isinstance(item, weakref.ref) for item in new):  # as an LSTM has of its weights
                return {change.key: [lambda: unknown] * len(new)}
            return {change.key: [unknown] * (len(old) if len(old) == len(new) else _LONG_HISTORY)}
        return {change.key: unknown}
    if isinstance(container, list | collections.deque):
        return dict.fromkeys(range(change.key, _LONG_HISTORY), unknown)
    if callable(new):  # one more hook
        return {}
    if isinstance(change.key, str):
        return {change.key: unknown}
    return dict.fromkeys(range(-_LONG_HISTORY, 0), unknown)


class _Unknown:
    """A value that can be computed with, printed and stored. A branch on it goes as planned."""

    def __init__(self) -> None:
        self.planned: list[bool] = []
        self.answers: list[bool] = []

    def __bool__(self) -> bool:
        place = len(self.answers)
        if place == _MOST_PATHS:
            self._refuse()
        self.answers.append(place < len(self.planned) and self.planned[place])
        return self.answers[-1]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        unknown = next(leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls))
        targets = targets_of(name_of(func), args, kwargs)
        if any(target is not None and target is not unknown for target in targets):
            unknown._refuse()
        return unknown

    def __format__(self, _: str) -> str:
        return "?"

    def _same(self, *_: Any) -> Any:
        return self

    def _refuse(self, *_: Any) -> NoReturn:
        raise ValueError("a later call reads it")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __pow__ = _same
    __truediv__ = __rtruediv__ = __floordiv__ = __neg__ = __abs__ = __round__ = _same
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _same
    __getitem__ = __setitem__ = detach = clone = cpu = _same
    __hash__ = __iter__ = _refuse
