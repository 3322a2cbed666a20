"""A tuning job: spend a budget on trials, then confirm each kernel's winner."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace

import numpy as np

from schedules.records import log_file
from schedules.records.log_file import LogPath
from schedules.records.record import Key, Record, Status, by_outline, matching, winner
from schedules.tuning import in_model
from schedules.tuning.cost_model import Choice
from schedules.tuning.measuring.candidate import Contest
from schedules.tuning.measuring.runners import Runners, TrialError
from schedules.tuning.search import Search
from schedules.tuning.task import Task, WholeModel, label

_log = logging.getLogger("topi_ext")

# A round times each candidate once. The more that depends on a contest, the more rounds it has.
_TRIAL_ROUNDS = 5
_SHORTLIST_ROUNDS = 9
_FINAL_ROUNDS = 21
_FINALISTS = 3  # a noisy trial may rank the best knobs second or third
_MARGIN = 0.98  # a winner takes at most this much of the default's time,
_ROUNDS_TO_WIN = 16  # and wins so many of the final's rounds: by luck, one time in 75
_CONFIRMING_SECONDS = 2  # about, for each kernel
_MOST_CONFIRMING_SHARE = 0.25  # of a budget in seconds
_FAILURES_TO_GIVE_UP = 5  # with no success, they show a fault in the setup and not in the knobs


@dataclass(frozen=True)
class Budget:
    """It counts what the log already holds for the same kernels. Either limit may be infinite."""

    trials: float
    seconds: float


class Trials:
    """`keep` is given each new record, once its search has it."""

    def __init__(
        self,
        searches: Sequence[Search],
        budget: Budget,
        runners: Runners,
        keep: Callable[[Sequence[Record]], None],
        least_rounds: int = 1,
    ) -> None:
        self.searches = searches
        for search in searches:
            search.others = [other for other in searches if other is not search]
        self._rounds = max(_TRIAL_ROUNDS, least_rounds)
        self._on_records = keep
        self._budget = budget
        self._runners = runners
        self._earlier_seconds = sum(r.spent for s in self.searches for r in s.records)
        self._earlier_trials = self.trials
        self._began = self._last_record = time.monotonic()
        self._errors: list[str] = []

    @property
    def trials(self) -> int:
        return sum(len(search.trials) for search in self.searches)

    @property
    def seconds_left(self) -> float:
        elapsed = time.monotonic() - self._began
        done = self.trials - self._earlier_trials
        by_clock = self._budget.seconds - self._earlier_seconds - elapsed
        by_pace = (self._budget.trials - self.trials) * elapsed / max(done, 1) + self._reserve
        return max(min(by_clock, by_pace), 0)

    @property
    def fraction_done(self) -> float:
        seconds = self._earlier_seconds + time.monotonic() - self._began
        return min(max(self.trials / self._budget.trials, seconds / self._budget.seconds), 1)

    @property
    def _reserve(self) -> float:
        """The seconds that are set aside for confirming."""
        needed = _CONFIRMING_SECONDS * len(self.searches)
        return min(needed, _MOST_CONFIRMING_SHARE * self._budget.seconds)

    def search(self) -> None:
        running: dict[Future[np.ndarray], tuple[Search, Choice]] = {}
        while True:
            # A lone runner is idle here, so planning and learning never disturb its timing.
            while len(running) < self._runners.count and (search := self._next(len(running))):
                if (knobs := search.propose()) is not None:
                    running[self._submit(search, [knobs], self._rounds, True)] = search, knobs
                    search.pending += 1
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                self._finish_trial(future, *running.pop(future))
            self._give_up_if_all_failed(_FAILURES_TO_GIVE_UP)
        if not any(search.ranked for search in self.searches):
            self._give_up_if_all_failed(1)

    def confirm(self, search: Search) -> None:
        """Of many noisy trials the fastest is partly lucky, so it has to win again, twice."""
        if not _awaits_verdict(search):
            return
        verdicts = []
        with contextlib.suppress(TrialError):  # what stood before still stands
            if finalists := _finalists(search):
                champion = finalists[0]
                if len(finalists) > 1:
                    times = self._submit(search, finalists, _SHORTLIST_ROUNDS).result()
                    champion = finalists[np.median(times[1:] / times[0], axis=1).argmin()]
                final = self._submit(search, [champion], _FINAL_ROUNDS).result()
                verdicts = self._verdicts(search, champion, final, _is_clear_win(final))
        self._settle(search, verdicts)

    def confirm_in_models(self) -> None:
        """The same two contests, inside the model, which must also be faster as a whole.

        What is not settled here is left to `confirm`.
        """
        waiting = [s for s in self.searches if _awaits_verdict(s) and _finalists(s)]
        for model in dict.fromkeys(search.task.model for search in waiting):
            if model is not None:
                self._confirm_in(model, {s.task.key: s for s in waiting if s.task.model is model})

    def _confirm_in(self, model: WholeModel, searches: Mapping[Key, Search]) -> None:
        default = model.timer({})
        try:
            default()
        except (ValueError, IndexError) as error:
            _log.info("confirming kernels alone, since the model refused its input: %s", error)
            return
        finalists = {key: _finalists(search) for key, search in searches.items()}
        champions = in_model.shortlist(model, default, finalists, _SHORTLIST_ROUNDS)
        finals, whole = in_model.final(model, default, champions, _FINAL_ROUNDS)
        winners = {key for key, final in finals.items() if _is_clear_win(final)}
        for key, final in finals.items():
            whole += model.calls.count(key) * (final if key in winners else final[0])
        is_faster = bool(np.median(whole[1] / whole[0]) < 1)
        for key, search in searches.items():
            has_won = is_faster and key in winners
            self._settle(search, self._verdicts(search, champions[key], finals[key], has_won))

    def _verdicts(
        self, search: Search, champion: Choice, final: np.ndarray, has_won: bool
    ) -> list[Record]:
        holder = winner(search.records)
        ousted = []
        if holder and holder.knobs and holder.knobs != champion:
            ousted = [replace(holder, status=Status.REJECTED, time=time.time(), spent=0)]
        status = Status.CONFIRMED if has_won else Status.REJECTED
        return [*ousted, self._record(search, status, champion, final)]

    def _settle(self, search: Search, verdicts: list[Record]) -> None:
        if winner([*search.records, *verdicts]) is None or not verdicts:
            # No knobs, so that the kernel follows the defaults as they improve.
            seconds = np.array([[search.default_seconds]])
            verdicts = [*verdicts, self._record(search, Status.CONFIRMED, {}, seconds)]
        self._keep(search, verdicts)

    def _next(self, running: int) -> Search | None:
        seconds = self._earlier_seconds + time.monotonic() - self._began + self._reserve
        has_time = seconds < self._budget.seconds or not self.trials + running
        if self.trials + running >= self._budget.trials or not has_time:
            return None
        ready = (search for search in self.searches if search.is_ready)
        return max(ready, key=lambda search: search.urgency, default=None)

    def _submit(
        self, search: Search, choices: list[Choice], rounds: int, is_trial: bool = False
    ) -> Future[np.ndarray]:
        try:
            plans = [search.task.plan(knobs) for knobs in choices]
            if is_trial and search.is_default(choices[0]):
                plans = []
            return self._runners.submit(Contest.of(search.task, plans, rounds))
        except Exception as error:
            failure: Future[np.ndarray] = Future()
            failure.set_exception(TrialError(f"cannot be scheduled: {error}"))
            return failure

    def _finish_trial(self, future: Future[np.ndarray], search: Search, knobs: Choice) -> None:
        search.pending -= 1
        try:
            record = self._record(search, Status.TRIAL, knobs, future.result())
        except TrialError as error:
            record = self._record(search, Status.FAILED, knobs, None, str(error))
            self._errors.append(f"{label(record.name, record.key.workload)}: {error}")
        self._keep(search, [record])

    def _give_up_if_all_failed(self, least: int) -> None:
        if least <= len(self._errors) == self.trials - self._earlier_trials:
            raise RuntimeError(
                f"stopped, since all {len(self._errors)} trials failed; "
                f"the first was {self._errors[0]}"
            )

    def _record(
        self,
        search: Search,
        status: Status,
        knobs: Choice,
        rounds: np.ndarray | None,
        error: str | None = None,
    ) -> Record:
        """`rounds` has the default's seconds in its first row, and these knobs' in its last."""
        seconds = default = None
        if rounds is not None:
            default = float(f"{np.median(rounds[0]):.5g}")
            seconds = float(f"{default * np.median(rounds[-1] / rounds[0]):.5g}")
        spent = time.monotonic() - self._last_record
        self._last_record = time.monotonic()
        # As the log already spells it, so that `topi-ext log` shows one kernel as one.
        key = search.records[-1].key if search.records else search.task.key
        name = search.task.workload.name
        return Record(
            key, name, status, dict(knobs), seconds, default, error, time.time(), round(spent, 3)
        )

    def _keep(self, search: Search, records: Sequence[Record]) -> None:
        for record in records:
            search.add(record)
        self._on_records(records)


class Job(Trials):
    """Goes on from what a log holds, and appends to it."""

    def __init__(
        self,
        tasks: Sequence[Task],
        path: LogPath,
        budget: Budget,
        runners: Runners,
        on_progress: Callable[["Job"], None],
    ) -> None:
        def keep(records: Sequence[Record]) -> None:
            log_file.append(path, records)
            on_progress(self)

        log_file.append(path, [])  # makes it, or fails before any trial
        earlier = by_outline(log_file.read(path))
        searches = [
            Search(task, matching(earlier, task.key, task.workload.defaults)) for task in tasks
        ]
        super().__init__(searches, budget, runners, keep)


def _awaits_verdict(search: Search) -> bool:
    return bool(search.ranked) and max(search.records, key=lambda record: record.time).is_trial


def _finalists(search: Search) -> list[Choice]:
    holder = winner(search.records)
    held = [holder.knobs] if holder and holder.knobs else []
    fastest = [record.knobs for record in search.ranked[:_FINALISTS] if record.ratio < _MARGIN]
    return held + [knobs for knobs in fastest if knobs not in held]


def _is_clear_win(rounds: np.ndarray) -> bool:
    ratios = rounds[1] / rounds[0]
    return bool(np.median(ratios) <= _MARGIN and np.sum(ratios < 1) >= _ROUNDS_TO_WIN)
