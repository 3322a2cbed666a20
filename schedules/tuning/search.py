"""Which knobs to try next for one kernel.

The space is known only by planning: a rule's questions depend on the answers that it has had.
"""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tvm_ffi

from schedules.kernel.knobs import Setting
from schedules.planning.plans import Plan
from schedules.records.record import Record, Status
from schedules.tuning import cost_model
from schedules.tuning.config_space import Space
from schedules.tuning.cost_model import Choice, Lessons
from schedules.tuning.task import Task

_TRIALS_BEFORE_LEARNING = 5
_PARENTS = 4  # the fastest trials, whose knobs are mutated
_MUTANTS = 60  # of each parent
_KNOBS_CHANGED = (1, 1, 2, 3)  # in a mutant: one of these, so most often a single knob
_SMALL_SPACE = 128  # is listed in full, so that it can be exhausted
_EXPLORATION = 0.15  # the share of trials that ignore the cost model
_MOST_FAILURES_IN_A_ROW = 8
_DEFAULT_ATTEMPTS = 2  # the default may fail once by accident


class Search:
    def __init__(self, task: Task, earlier: Iterable[Record]) -> None:
        self.task = task
        self.records = list(earlier)
        self.pending = 0
        self.others: Sequence[Search] = ()  # of the same job, whose trials it learns from
        self._random = random.Random(len(self.records))
        self._plans: dict[frozenset[tuple[str, Setting]], tuple[Choice, Space]] = {}
        self._seen = {_frozen(record.knobs) for record in self.trials}
        self._by_function: dict[int, Choice] = {}
        self._twins: set[frozenset[tuple[str, Setting]]] = set()  # they give an earlier one's loops
        self._failures_in_a_row = 0
        self._is_exhausted = False

    @property
    def trials(self) -> list[Record]:
        return [record for record in self.records if record.is_trial]

    @property
    def ranked(self) -> list[Record]:
        """The trials that ran, fastest first."""
        return sorted((r for r in self.records if r.status is Status.TRIAL), key=lambda r: r.ratio)

    @property
    def default_seconds(self) -> float:
        timings = [r.default_seconds for r in self.records if r.default_seconds]
        return float(np.median(timings)) if timings else 0.0

    @property
    def is_ready(self) -> bool:
        """Whether it has another trial to offer now. None follows until the first has run."""
        if not self.ranked:
            return not self.pending and self._failures_in_a_row < _DEFAULT_ATTEMPTS
        return not self._is_exhausted and self._failures_in_a_row < _MOST_FAILURES_IN_A_ROW

    @property
    def urgency(self) -> float:
        """Highest for an untried kernel, and then so that trials follow the model's time."""
        if not (ranked := self.ranked):
            return math.inf
        seconds = self.task.calls * self.default_seconds * ranked[0].ratio
        return seconds / (len(self.trials) + self.pending)

    def add(self, record: Record) -> None:
        self.records.append(record)
        has_failed = record.status is Status.FAILED
        self._failures_in_a_row = self._failures_in_a_row + 1 if has_failed else 0

    def propose(self) -> Choice | None:
        """Knobs that have not been tried, or None if there are none."""
        if not self.ranked:
            first = self._resolved(self.task.start)[0]
            self._seen.add(_frozen(first))
            return first
        for wanted in self._candidates():
            try:
                chosen = self._resolved(wanted)[0]
            except Exception:  # the trial meets the same error, and logs it
                chosen = wanted
            is_new = _frozen(chosen) not in self._seen
            self._seen |= {_frozen(wanted), _frozen(chosen)}
            if is_new and _frozen(chosen) not in self._twins:
                return chosen
        self.stop()
        return None

    def stop(self) -> None:
        """Offer no more trials."""
        self._is_exhausted = True

    def is_default(self, knobs: Choice) -> bool:
        return self._resolved(knobs)[0] == self.task.default.knobs

    def _resolved(self, wanted: Choice) -> tuple[Choice, Space]:
        if _frozen(wanted) not in self._plans:
            plan: Plan = self.task.plan(wanted) if wanted else self.task.default
            for knobs in (wanted, plan.knobs):
                self._plans[_frozen(knobs)] = plan.knobs, plan.space
            digest = tvm_ffi.structural_hash(plan.function)
            if self._by_function.setdefault(digest, plan.knobs) != plan.knobs:
                self._twins.add(_frozen(plan.knobs))
        return self._plans[_frozen(wanted)]

    def _candidates(self) -> Iterator[Choice]:
        while untried := self._untried():
            yield from self._most_promising_first(untried)

    def _untried(self) -> list[Choice]:
        parents = [self._resolved(record.knobs) for record in self.ranked[:_PARENTS]]
        near = [child for parent in parents for child in self._mutants(*parent)]
        spaces = {tuple(space.items()): space for _, space in self._plans.values()}
        far = [choice for space in spaces.values() for choice in self._spread(space)]
        distinct = {_frozen(choice): choice for choice in [*near, *far]}
        return [choice for frozen, choice in distinct.items() if frozen not in self._seen]

    def _most_promising_first(self, untried: list[Choice]) -> list[Choice]:
        trials = self.trials
        best, space = self._resolved(self.ranked[0].knobs)
        # Each algorithm has knobs of its own, so none can be judged from another's trials.
        algorithms: list[Choice] = [
            {name: option}
            for name, options in space.items()
            for option in options
            if isinstance(option, str) and not any((name, option) in seen for seen in self._seen)
        ]
        self._random.shuffle(untried)
        lessons = Lessons(
            (other.task.default.knobs, record.knobs, record.ratio)
            for other in self.others
            for record in other.ranked
        )
        scores = np.array([lessons.expected(self.task.default.knobs, c) for c in untried])
        if len(trials) < _TRIALS_BEFORE_LEARNING or self._random.random() < _EXPLORATION:
            changes = self._random.choice((1, 2))
            scores += [abs(len(c.items() - best.items()) - changes) for c in untried]
        else:
            tried = [record.knobs for record in trials]
            ratios = [record.ratio for record in trials]
            scores += cost_model.predict(tried, ratios, untried, len(trials))
        return [*algorithms, *(untried[i] for i in np.argsort(scores, kind="stable"))]

    def _mutants(self, knobs: Choice, space: Space) -> Iterator[Choice]:
        names = [name for name, options in space.items() if len(options) > 1]
        for _ in range(_MUTANTS if names else 0):
            changed = self._random.choices(names, k=self._random.choice(_KNOBS_CHANGED))
            yield {**knobs, **{name: self._random.choice(space[name]) for name in changed}}

    def _spread(self, space: Space) -> list[Choice]:
        if math.prod(map(len, space.values())) <= _SMALL_SPACE:
            return [dict(zip(space, values)) for values in itertools.product(*space.values())]
        return [
            {name: self._random.choice(options) for name, options in space.items()}
            for _ in range(_PARENTS)
        ]


def _frozen(knobs: Choice) -> frozenset[tuple[str, Setting]]:
    return frozenset(knobs.items())
