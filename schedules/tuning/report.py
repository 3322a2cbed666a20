"""What tuning found: a table of kernels, and a plot of latency against trials."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tabulate import tabulate

from schedules.host.atomic_write import atomic_write
from schedules.kernel.knobs import Setting
from schedules.records.log_file import LogPath
from schedules.records.record import Key, Record, Status, winner
from schedules.tuning.task import Task, label

_OF_TASKS = ("rule", "space", "knobs")  # columns that a log alone cannot fill
_WORDS = ("kernel", "rule", "knobs")


@dataclass(frozen=True)
class Row:
    """One kernel: its records, and how often its model calls it."""

    label: str
    records: Sequence[Record]
    calls: int = 1
    rules: Sequence[str] = ()
    space_size: int = 0
    default_knobs: Mapping[str, Setting] = field(default_factory=dict)  # those with a choice

    @classmethod
    def of(cls, task: Task, records: Sequence[Record]) -> "Row":
        plan = task.default
        knobs = {name: value for name, value in plan.knobs.items() if len(plan.space[name]) > 1}
        name = label(task.workload.name, task.key.workload)
        return cls(name, records, task.calls, plan.rules, task.space_size, knobs)

    @functools.cached_property
    def before(self) -> float:
        """The default's seconds, or NaN if it was never timed."""
        timed = [r.default_seconds for r in self.records if r.default_seconds]
        best = winner(self.records)
        return (best and best.default_seconds) or (timed[-1] if timed else math.nan)

    @property
    def after(self) -> float:
        best = winner(self.records)
        return self.before * (best.ratio if best else 1)

    def cells(self) -> list[str]:
        trials = sum(record.is_trial for record in self.records)
        failed = sum(record.status is Status.FAILED for record in self.records)
        counts = map(str, (self.calls, trials, failed))
        best = winner(self.records)
        knobs = {
            name: (best.knobs if best else {}).get(name, x)
            for name, x in self.default_knobs.items()
        }
        settings = " ".join(f"{name.rpartition('.')[2]}={value}" for name, value in knobs.items())
        search = "+".join(dict.fromkeys(self.rules)), f"{self.space_size:,}", settings
        return [self.label, *counts, *_timings(self.before, self.after, bool(best)), *search]


@dataclass(frozen=True, repr=False)
class Report:
    """Print it for each kernel before and after."""

    rows: Sequence[Row]
    knows_calls: bool = True  # a log does not say how often a model calls each kernel

    @classmethod
    def of_log(cls, groups: Mapping[Key, Sequence[Record]]) -> "Report":
        rows = [Row(label(group[0].name, key.workload), group) for key, group in groups.items()]
        return cls(rows, knows_calls=False)

    @property
    def before(self) -> float:
        """The seconds of all calls of the kernels that were timed, untuned."""
        return sum(row.calls * row.before for row in self._timed())

    @property
    def after(self) -> float:
        return sum(row.calls * row.after for row in self._timed())

    def __repr__(self) -> str:
        rows = sorted(self._timed(), key=lambda row: -row.calls * row.before)
        rows += [row for row in self.rows if math.isnan(row.before)]
        table = [
            ["kernel", "calls", "trials", "failed", "before us", "after us", "gain", *_OF_TASKS],
            *(row.cells() for row in rows),
            ["total", "", "", "", *_timings(self.before or math.nan, self.after, True), "", "", ""],
        ]
        if not self.knows_calls:
            table = [[name, *cells[: -len(_OF_TASKS)]] for name, _calls, *cells in table[:-1]]
        alignment = ["left" if name in _WORDS else "right" for name in table[0]]
        return tabulate(table, tablefmt="plain", colalign=alignment, disable_numparse=True)

    def plot(self, path: LogPath) -> None:
        from matplotlib.figure import Figure

        trials = [(r, row) for row in self._timed() for r in row.records if r.is_trial]
        best = {id(row): 1.0 for row in self._timed()}
        latencies = []
        for record, row in sorted(trials, key=lambda trial: trial[0].time):
            best[id(row)] = min(best[id(row)], record.ratio)
            latencies.append(sum(r.calls * r.before * best[id(r)] for r in self._timed()) * 1e3)
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        axes.step(range(1, len(latencies) + 1), latencies, where="post", label="fastest trials")
        axes.axhline(self.before * 1e3, color="grey", linestyle=":", label="untuned")
        axes.axhline(self.after * 1e3, color="green", linestyle="--", label="confirmed")
        axes.set(xlabel="trials", ylabel="latency of all kernels (ms)")
        axes.legend()
        with atomic_write(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower())

    def _timed(self) -> list[Row]:
        return [row for row in self.rows if not math.isnan(row.before)]


def _timings(before: float, after: float, is_confirmed: bool) -> list[str]:
    if math.isnan(before):
        return ["-", "-", "-"]
    verdict = [f"{after * 1e6:.1f}", f"{before / after:.2f}x"] if is_confirmed else ["-", "-"]
    return [f"{before * 1e6:.1f}", *verdict]
