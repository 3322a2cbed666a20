"""AutoTVM's functions on logs, for ours."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from relay_frontend.autotvm.measure import MeasureInput, MeasureResult, measured
from schedules.host import destinations
from schedules.records import log_file
from schedules.records.log_file import LogPath
from schedules.records.record import decisive

__all__ = ["encode", "load_from_file", "pick_best"]


def encode(inp: MeasureInput, result: MeasureResult) -> str:
    """A trial's line of the log."""
    return result.record.to_json()


def load_from_file(filepath: LogPath) -> Iterator[tuple[MeasureInput, MeasureResult]]:
    return map(measured, log_file.read(filepath))


def pick_best(in_file: LogPath, out_file: LogPath | TextIO) -> None:
    """Leave in `out_file` the records of both logs that decide a build. They may be one file."""
    lines = log_file.read_lines(in_file)
    if not isinstance(out_file, str | os.PathLike):
        best = decisive([line.record for line in lines])
        out_file.writelines(f"{record.to_json()}\n" for record in best)
        return
    destinations.check([(Path(out_file), None)])
    if os.path.exists(out_file):
        lines += log_file.read_lines(out_file)
    by_text = {line.record.to_json(): line for line in lines}
    best = decisive([line.record for line in by_text.values()])
    chosen = [by_text.pop(record.to_json()) for record in best]
    log_file.merge(out_file, chosen, [line.record for line in by_text.values()])
