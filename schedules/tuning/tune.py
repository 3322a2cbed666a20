"""Tuning as users call it: check the arguments, run the job, and show how it goes."""

import contextlib
import dataclasses
import logging
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import xgboost  # noqa: F401 (so that its absence shows before any trial)
from tqdm import tqdm

from schedules.host import destinations
from schedules.records.log_file import LogPath, check_appendable
from schedules.records.record import Key
from schedules.tuning.job import Budget, Job
from schedules.tuning.measuring.runners import Runners, check_duration, require_runs_here
from schedules.tuning.measuring.stations import Tracker
from schedules.tuning.report import Report, Row
from schedules.tuning.task import Task

_log = logging.getLogger("topi_ext")


def tune(
    tasks: Task | Sequence[Task],
    trials: int | None = None,
    log_file: LogPath = "tuning.jsonl",
    *,
    minutes: float | None = None,
    rpc_tracker: str | None = None,
    rpc_key: str | None = None,
    timeout: float = 20,
    plot: LogPath | None = None,
    verbose: bool = True,
) -> Report:
    """Search each task's knobs, and append every trial and each confirmed winner to `log_file`.

    The budget is `trials` or `minutes` for all tasks together, or whichever ends first. It counts
    what the log already holds, so the same call resumes a job. A candidate is dropped if it takes
    over `timeout` seconds to build or to time. `verbose` shows a progress bar and a table.
    """
    tasks = _merged([tasks] if isinstance(tasks, Task) else tasks)
    budget, tracker = check_options(trials, minutes, log_file, rpc_tracker, rpc_key, timeout, plot)
    if tracker is None:
        for target in {str(task.target): task.target for task in tasks}.values():
            require_runs_here(target)
    with (
        contextlib.closing(Runners(tracker, timeout)) as runners,
        tqdm(
            total=1,
            desc="tuning",
            bar_format="{desc} {percentage:3.0f}%|{bar}| [{elapsed}{postfix}]",
            leave=False,
            disable=None if verbose else True,  # None: only on a terminal
        ) as bar,
    ):
        job = Job(tasks, log_file, budget, runners, lambda job: _show(job, bar))
        if job.trials:
            _log.info("resuming after the %d trials in %s", job.trials, os.fspath(log_file))
        job.search()
        if tracker is None:
            bar.set_description_str("confirming in the model")
            job.confirm_in_models()
        for done, search in enumerate(job.searches):
            bar.set_description_str(f"confirming {done + 1}/{len(tasks)}")
            job.confirm(search)
    report = Report([Row.of(search.task, search.records) for search in job.searches])
    if untried := sum(not search.trials for search in job.searches):
        message = f"the budget left {untried} of {len(tasks)} kernels untried; raise it to go on"
        warnings.warn(message, stacklevel=2)
    if verbose:
        print(report)
    if plot is not None:
        report.plot(plot)
    return report


def check_options(
    trials: int | None,
    minutes: float | None,
    log_file: LogPath,
    rpc_tracker: str | None,
    rpc_key: str | None,
    timeout: float,
    plot: LogPath | None,
) -> tuple[Budget, Tracker | None]:
    """Raise for whatever can be found wrong before any long work."""
    if trials is None and minutes is None:
        raise ValueError("give a budget, in trials or in minutes")
    if trials is not None and (type(trials) is not int or trials < 1):
        raise ValueError(f"trials must be a whole number from 1 up, not {trials!r}")
    check_duration("minutes", 1 if minutes is None else minutes)
    check_duration("timeout", timeout)
    plot_path = None if plot is None else Path(plot)
    destinations.check([(Path(log_file), None), (plot_path, destinations.PICTURE)])
    check_appendable(log_file)
    if plot is not None:
        from matplotlib.backend_bases import FigureCanvasBase

        if Path(plot).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"cannot draw {os.fspath(plot)}: name a .png, .svg or .pdf file")
    if tracker := Tracker.parse(rpc_tracker, rpc_key):
        tracker.count_servers()
    return Budget(trials or math.inf, 60 * (minutes or math.inf)), tracker


def _merged(tasks: object) -> list[Task]:
    """Each kernel once, although it comes from several models."""
    if not isinstance(tasks, Sequence) or not all(isinstance(task, Task) for task in tasks):
        raise TypeError(
            "tune takes tasks from autotvm.task.extract_from_program or autotvm.task.create, "
            f"not {tasks!r:.200}"
        )
    merged: dict[Key, Task] = {}
    for task in tasks:
        twin = merged.get(task.key)
        merged[task.key] = (
            dataclasses.replace(twin, calls=twin.calls + task.calls) if twin else task
        )
    return list(merged.values())


def _show(job: Job, bar: tqdm) -> None:
    timed = [(s.task.calls * s.default_seconds, s.ranked[0]) for s in job.searches if s.ranked]
    after = sum(seconds * min(best.ratio, 1) for seconds, best in timed)
    gain = sum(seconds for seconds, _ in timed) / after if after else 1
    left = tqdm.format_interval(job.seconds_left)
    bar.n = job.fraction_done
    bar.set_postfix_str(f"{left} left, {job.trials} trials, estimated gain {gain:.2f}x")
