"""AutoTVM's tuners: each searches the knobs of one task, and confirms its winner."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from relay_frontend.autotvm import callback
from relay_frontend.autotvm.measure import MeasureInput, MeasureResult, RPCRunner, measured
from relay_frontend.autotvm.measure import measure_option as checked_option
from relay_frontend.extras import naming_extras
from relay_frontend.left_out import refusing
from schedules.records.record import Record, by_outline, matching
from schedules.tuning.config_space import Config
from schedules.tuning.job import Budget, Trials
from schedules.tuning.listed_search import ListedSearch, shuffled
from schedules.tuning.measuring.runners import Runners, check_duration, require_runs_here
from schedules.tuning.measuring.stations import Tracker
from schedules.tuning.search import Search
from schedules.tuning.task import Task

__all__ = ["GridSearchTuner", "RandomTuner", "XGBTuner"]

GATuner = refusing("GATuner", "autotvm.GATuner")


class Tuner:
    """Its first trial is the untuned kernel. Another call of `tune` goes on from the last."""

    def __init__(self, task: Task) -> None:
        if not isinstance(task, Task):
            raise TypeError(f"a tuner takes one task from autotvm.task, not {task!r:.200}")
        self.task = task
        self.reset()

    def reset(self) -> None:
        """Forget every trial."""
        self._records: list[Record] = []
        self.best_config: Config | None = None
        self.best_measure_pair: tuple[MeasureInput, MeasureResult] | None = None
        self.best_iter = 0

    def load_history(
        self, data_set: Iterable[tuple[MeasureInput, MeasureResult]], min_seed_records: int = 500
    ) -> None:
        """Go on from this task's trials among those of `record.load_from_file`, however few."""
        index = by_outline(result.record for _, result in data_set)
        found = matching(index, self.task.key, self.task.workload.defaults)
        self._records += [record for record in found if record not in self._records]

    def tune(
        self,
        n_trial: int,
        measure_option: Mapping[str, Any],
        early_stopping: int | None = None,
        callbacks: Sequence[Callable[..., Any]] = (),
        si_prefix: str = "G",
    ) -> None:
        """Up to `n_trial` new trials, or until `early_stopping` in a row have found no better."""
        for name, count in dict(n_trial=n_trial, early_stopping=early_stopping or 1).items():
            if not isinstance(count, Real) or not count >= 0:
                raise ValueError(f"{name} must be a number from 0 up, not {count!r}")
        ours = [hook for hook in callbacks if isinstance(hook, callback.Callback)]
        search = self._search()
        earlier = len(search.trials)
        verdicts: list[Record] = []

        def keep(records: Sequence[Record]) -> None:
            self._records += records
            verdicts.extend(record for record in records if not record.is_trial)
            for record in (record for record in records if record.is_trial):
                pair = measured(record, self.task)
                done = len(search.trials) - earlier
                if search.ranked and search.ranked[0] is record:
                    self.best_iter = done - 1
                self._note_best(search)
                if early_stopping and done - 1 - self.best_iter >= early_stopping:
                    search.stop()
                for hook in callbacks:
                    hook(self, [pair[0]], [pair[1]])

        self.best_iter = 0
        with contextlib.closing(self._runners(measure_option)) as runners:
            for hook in ours:
                hook.start()
            budget = Budget(earlier + n_trial, math.inf)
            trials = Trials([search], budget, runners, keep, measure_option["runner"].repeat)
            trials.search()
            trials.confirm(search)
        for hook in ours:
            hook.finish(verdicts)

    def _search(self) -> Search:
        raise NotImplementedError("use XGBTuner, RandomTuner or GridSearchTuner")

    def _note_best(self, search: Search) -> None:
        if ranked := search.ranked:
            self.best_measure_pair = measured(ranked[0], self.task)
            self.best_config = self.best_measure_pair[0].config

    def _runners(self, option: Mapping[str, Any]) -> Runners:
        if not isinstance(option, Mapping) or option.keys() != {"builder", "runner"}:
            raise TypeError(f"measure_option comes from autotvm.measure_option, not {option!r:.80}")
        builder, runner = checked_option(**option).values()
        for part in (builder, runner):
            check_duration(f"{type(part).__name__}'s timeout", part.timeout)
        if type(runner.repeat) is not int or runner.repeat < 1:
            raise ValueError(f"repeat must be a whole number from 1 up, not {runner.repeat!r}")
        tracker = None
        if isinstance(runner, RPCRunner):
            tracker = Tracker.parse(f"{runner.host}:{runner.port}", runner.key)
        else:
            require_runs_here(self.task.target)
        return Runners(tracker, max(builder.timeout, runner.timeout))


class XGBTuner(Tuner):
    """The search of `autotvm.tune`, whose XGBoost model has its own features and loss."""

    def __init__(
        self,
        task: Task,
        plan_size: int = 64,
        feature_type: str = "itervar",
        loss_type: str = "reg",
        num_threads: int | None = None,
        optimizer: Any = "sa",
        diversity_filter_ratio: float | None = None,
        log_interval: int = 50,
    ) -> None:
        offered = dict(
            feature_type=(feature_type, ("itervar", "knob", "curve")),
            loss_type=(loss_type, ("reg", "rank", "rank-binary")),
            optimizer=(optimizer, ("sa",)),
        )
        for name, (value, values) in offered.items():
            if value not in values:
                raise ValueError(f"{name} must be one of {values}, not {value!r}")
        with naming_extras():
            import xgboost  # noqa: F401 (so that its absence shows before any trial)
        super().__init__(task)

    def _search(self) -> Search:
        return Search(self.task, self._records)


class _IndexTuner(Tuner):
    def __init__(self, task: Task, range_idx: tuple[int, int] | None = None) -> None:
        """`range_idx` has the first and the last index of `task.config_space` to try."""
        super().__init__(task)
        size = len(task.config_space)
        first, last = range_idx or (0, size - 1)
        if not 0 <= first <= last <= size or first == size:
            raise ValueError(f"range_idx {range_idx} is not within the {size} configurations")
        self._indices = range(first, min(last + 1, size))


class GridSearchTuner(_IndexTuner):
    """Tries `task.config_space` in its order."""

    def _search(self) -> Search:
        return ListedSearch(self.task, self._records, self._indices)


class RandomTuner(_IndexTuner):
    """Draws from `task.config_space` evenly, and nothing twice."""

    def _search(self) -> Search:
        return ListedSearch(self.task, self._records, shuffled(self._indices))
