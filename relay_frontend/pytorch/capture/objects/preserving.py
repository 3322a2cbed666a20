"""Running a user's model, and leaving no trace of the run in their objects."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from relay_frontend.pytorch.capture.objects.holders import Contents, Holder, holders_of, place

ABSENT = object()


@contextlib.contextmanager
def preserved(*roots: Any) -> Iterator["Snapshot"]:
    """On leaving, even by an error, undo what Python code changed of what `roots` reach.

    That is attributes, containers, classes, closures, globals, `lru_cache`s, small NumPy arrays and
    the state of random numbers. The elements of tensors are not saved.
    """
    snapshot = Snapshot(holders_of(roots))
    try:
        with torch.random.fork_rng(devices=[]):
            yield snapshot
    finally:
        snapshot.restore()


@dataclass(frozen=True)
class Change:
    """One entry of a holder. A value is `ABSENT` where there is no such entry."""

    holder: Holder
    key: Any
    old: Any
    new: Any

    def __str__(self) -> str:
        return place(self.holder.path, self.key)


class Snapshot:
    """What some holders contain at one moment."""

    def __init__(self, holders: list[Holder]) -> None:
        self.holders = holders
        self._contents = [holder.read() for holder in holders]

    def changes(self) -> list[Change]:
        """The entries whose values differ now. An equal number or list is no change."""
        return list(self._changes())

    def has_changed(self) -> bool:
        return any(self._changes())

    def _changes(self) -> Iterator[Change]:
        touched = list(self._touched())
        # A list may be changed and then replaced, as a history is when it is cut short.
        as_they_were = {
            id(holder.container): list(old.values())
            for holder, old, _ in touched
            if type(holder.container) is list
        }
        for holder, old, new in touched:
            for key in old | new:
                before, after = old.get(key, ABSENT), new.get(key, ABSENT)
                if before is not after:
                    before = as_they_were.get(id(before), before)
                if not _is_equal(before, after):
                    yield Change(holder, key, before, after)

    def restore(self) -> None:
        for holder, old, _ in self._touched():
            holder.write(old)

    def _touched(self) -> Iterator[tuple[Holder, Contents, Contents]]:
        for holder, old in zip(self.holders, self._contents):
            new = holder.read()
            if list(old) != list(new) or not all(map(_is_same, old.values(), new.values())):
                yield holder, old, new


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) is bytes and old == new)


def _is_equal(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, tuple | list):
        return len(old) == len(new) and all(map(_is_equal, old, new))
    return isinstance(old, int | float | str | bytes | torch.device) and old == new
