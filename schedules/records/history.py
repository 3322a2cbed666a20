"""The records that a build consults."""

import contextlib
import functools
import importlib.resources
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from tvm.target import Target

from schedules.kernel.knobs import Setting
from schedules.records import log_file
from schedules.records.log_file import LogPath
from schedules.records.record import Key, Record, Status, by_outline, matching, winner, winners
from schedules.records.spelling import Keyed, lacks_digest

Logs = LogPath | Iterable[LogPath]

_log = logging.getLogger("topi_ext")
_applied: ContextVar["History | None"] = ContextVar("applied", default=None)


@dataclass(frozen=True)
class History:
    verdicts: Mapping[Key, Sequence[Record]]  # by outline
    given: Sequence[str] = ()  # the logs that the user named

    @staticmethod
    def of(logs: Logs | None) -> "History":
        """None means what `apply_history_best` applies, or else the shipped logs."""
        if logs is None:
            return _applied.get() or _shipped()
        is_many = isinstance(logs, Iterable) and not isinstance(logs, str | bytes)
        paths = list(logs) if is_many else [logs]  # type: ignore[arg-type]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise TypeError(f"tuning records are a log's path or a list of paths, not {logs!r}")
        names = [os.fspath(path) for path in paths]  # type: ignore[arg-type]
        records = (record for name in names for record in log_file.read(name))
        return History(by_outline(record for record in records if not record.is_trial), names)

    @staticmethod
    def choosing(knobs: Mapping[Key, Mapping[str, Setting]]) -> "History":
        """As if each of these had been confirmed."""
        untimed = (1.0, 1.0, None, 0.0, 0.0)
        records = (Record(key, "", Status.CONFIRMED, each, *untimed) for key, each in knobs.items())
        return History(by_outline(records))

    @property
    def best(self) -> dict[Key, Record]:
        """The winner under each spelling."""
        return winners(record for group in self.verdicts.values() for record in group)

    def find(self, workload: Keyed, target: Target, winograd: bool = True) -> Record | None:
        if not self.verdicts:
            return None
        key = Key.of(workload.key, target)
        record = winner(matching(self.verdicts, key, workload.defaults))
        if winograd:
            return record
        if record and str(record.knobs.get("algorithm")).startswith("winograd"):
            record = None
        narrowed = matching(self.verdicts, key._replace(winograd=False), workload.defaults)
        return winner(narrowed) or record

    def report(self, matched: int, total: int, target: Target) -> None:
        """Say how many of a build's distinct kernels had a record."""
        count = f"{matched} of {total} kernels matched"
        _log.info("%s a tuning record", count)
        if stale := sum(lacks_digest(key.workload) for key in self.best) if self.given else 0:
            warnings.warn(
                f"{stale} of the records were not applied: they are for operators of your own, "
                "and do not say for which formula; tune those again",
                stacklevel=2,
            )
        elif self.given and total and not matched:
            logs = ", ".join(self.given)
            warnings.warn(f"{count} a record in {logs}: {self._why_not(target)}", stacklevel=2)
        elif self.given and matched < total and (held := self._count_for(target)) > matched:
            warnings.warn(
                f"{count}: {held - matched} of the {held} records for this machine fit none of "
                "this model's kernels; if they were tuned for it by an earlier release, tune again",
                stacklevel=2,
            )

    def _count_for(self, target: Target) -> int:
        ours = Key.of("", target)
        keys = (
            key for key in self.best if (key.target, key.threads) == (ours.target, ours.threads)
        )
        return len({key.workload for key in keys})

    def _why_not(self, target: Target) -> str:
        def machine(key: Key) -> str:
            return f'"{key.target}" on {key.threads} threads'

        ours = machine(Key.of("", target))
        theirs = sorted(set(map(machine, self.best)))
        if not theirs:
            return "there is no confirmed record; if a tuning job was stopped, run it again"
        if ours not in theirs:
            return f"the records are for {', '.join(theirs)}, and this build is for {ours}"
        return "the records are for other operators, shapes or options"


@contextlib.contextmanager
def apply_history_best(records: Logs | None) -> Iterator[None]:
    """Within the block, builds that are given no `tuning_records` use this log, or these logs."""
    token = _applied.set(History.of(records))
    try:
        yield
    finally:
        _applied.reset(token)


@functools.cache
def _shipped() -> History:
    paths = sorted(Path(str(importlib.resources.files("tune_logs"))).rglob("*.jsonl"))
    return History(History.of(paths).verdicts)
