"""Searches that learn nothing: they take a kernel's configurations in a given order."""

import random
from collections.abc import Iterable, Iterator

from schedules.records.record import Record
from schedules.tuning.cost_model import Choice
from schedules.tuning.search import Search
from schedules.tuning.task import Task


class ListedSearch(Search):
    def __init__(self, task: Task, earlier: Iterable[Record], indices: Iterable[int]) -> None:
        super().__init__(task, earlier)
        self._listed = map(task.config_space.get, indices)

    def _candidates(self) -> Iterator[Choice]:
        return self._listed


def shuffled(indices: range) -> Iterator[int]:
    """Fisher and Yates's shuffle, which here stores only its swaps, as a space may be vast."""
    swapped: dict[int, int] = {}
    for done in range(len(indices)):
        drawn = random.randrange(done, len(indices))
        yield indices[swapped.get(drawn, drawn)]
        swapped[drawn] = swapped.get(done, done)
