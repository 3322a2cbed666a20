"""What a tuner calls after each trial, as `callback(tuner, inputs, results)`."""

import os
import sys
import time
from collections.abc import Sequence
from typing import Any, TextIO

from relay_frontend.autotvm.measure import MeasureInput, MeasureResult
from schedules.records import log_file
from schedules.records.log_file import LogPath
from schedules.records.record import Record

__all__ = ["log_to_file", "progress_bar"]


class Callback:
    """Ours also hear of a search's start, and of the verdicts that end it."""

    def start(self) -> None:
        """Before the first trial."""

    def __call__(
        self, tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]
    ) -> None:
        """After each trial."""

    def finish(self, verdicts: Sequence[Record]) -> None:
        """Once the winner is confirmed."""


def log_to_file(file_out: LogPath | TextIO, protocol: str = "json") -> Callback:
    """Appends each trial to a log, and at the end the confirmed winner."""
    if protocol != "json":
        raise ValueError(f"a log's protocol is 'json', not {protocol!r}")
    if not isinstance(file_out, str | os.PathLike) and not hasattr(file_out, "write"):
        raise TypeError(f"log_to_file takes a path or an open file, not {file_out!r:.80}")
    return _Log(file_out)


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    """Prints the last and the best time of the kernel. It shows no rate, so has no `si_prefix`."""
    return _Progress(total, prefix)


class _Log(Callback):
    def __init__(self, file: LogPath | TextIO) -> None:
        self._file = file

    def start(self) -> None:
        if isinstance(self._file, str | os.PathLike):
            log_file.check_appendable(self._file)
        self._write([])  # makes it, or fails before any trial

    def __call__(
        self, tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]
    ) -> None:
        self._write([result.record for result in results])

    def finish(self, verdicts: Sequence[Record]) -> None:
        self._write(verdicts)

    def _write(self, records: Sequence[Record]) -> None:
        if isinstance(self._file, str | os.PathLike):
            log_file.append(self._file, records)
        else:
            self._file.writelines(f"{record.to_json()}\n" for record in records)
            self._file.flush()


class _Progress(Callback):
    def __init__(self, total: int, prefix: str) -> None:
        self._total = total
        self._prefix = prefix
        self.start()

    def start(self) -> None:
        self._done = 0
        self._began = time.monotonic()

    def __call__(
        self, tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]
    ) -> None:
        self._done += len(results)
        best = tuner.best_measure_pair[1] if tuner.best_measure_pair else results[-1]
        sys.stdout.write(
            f"\r{self._prefix} Current/Best: {_milliseconds(results[-1])}/{_milliseconds(best)} ms"
            f" | Progress: ({self._done}/{self._total}) | {time.monotonic() - self._began:.2f} s"
        )
        sys.stdout.flush()

    def finish(self, verdicts: Sequence[Record]) -> None:
        print(" Done.")


def _milliseconds(result: MeasureResult) -> str:
    return "  failed" if result.error_no else f"{1000 * result.costs[0]:8.4f}"
