"""Reading and appending tuning logs: JSON Lines that outlive kills, editors and each other."""

import fcntl
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import TextIO

from schedules.tuning.records import VERSION, Record

LogPath = str | os.PathLike[str]

LONGEST_LINE = 1 << 20  # characters
_MOST_WARNINGS = 5
_OPENING = '{"version": '  # of every line that we write
_OTHER_VERSION = "its version is"
_FOREIGN = (
    "it comes from the old AutoTVM or auto-scheduler, whose schedules TVM no longer has; "
    "tune again with `topi-ext tune`"
)


def read(path: LogPath) -> list[Record]:
    """The records of a log. Each damaged line is reported, and skipped."""
    records, faults = _scan(path)
    for number, cause in faults[:_MOST_WARNINGS]:
        warnings.warn(f"{os.fspath(path)}: skipped line {number}: {cause}", stacklevel=2)
    if rest := len(faults[_MOST_WARNINGS:]):
        first = faults[_MOST_WARNINGS][0]
        warnings.warn(f"{os.fspath(path)}: skipped {rest} more, from line {first}", stacklevel=2)
    return records


def append(path: LogPath, records: Iterable[Record]) -> None:
    """Add whole lines, which are on the disk when this returns. Other jobs may do so too."""
    lines = [record.to_json() for record in records]
    if (longest := max(map(len, lines), default=0)) > LONGEST_LINE:
        raise ValueError(f"cannot log a record of {longest:,} characters: at most {LONGEST_LINE:,}")
    text = "".join(f"{line}\n" for line in lines).encode()
    with open(path, "a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        if lines and size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            text = b"\n" + text  # a line that was cut off must not take the next with it
        try:
            while text:
                text = text[file.write(text) :]
            os.fsync(file.fileno())
        except OSError as error:  # a full disk, say
            file.truncate(size)
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def check_replaceable(path: LogPath) -> None:
    """Raise if writing a log over `path` would lose what this release cannot read."""
    for number, cause in _scan(path)[1] if os.path.exists(path) else ():
        if cause.startswith(_OTHER_VERSION):
            raise ValueError(f"cannot replace {os.fspath(path)}, for its line {number}: {cause}")


def _scan(path: LogPath) -> tuple[list[Record], list[tuple[int, str]]]:
    """A log's records, and the number and the fault of each other line."""
    records, faults, has_opening = [], [], False
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        for number, line in enumerate(_lines(file), 1):
            text = line.lstrip("\ufeff").strip()  # logs joined by `cat` keep each one's mark
            has_opening |= text.startswith(_OPENING)
            try:
                if text or len(line) > LONGEST_LINE:
                    records.append(_parse(text, len(line)))
            except ValueError as error:
                faults.append((number, str(error)))
    if not records and any(cause == _FOREIGN for _, cause in faults):
        raise ValueError(f"cannot use {os.fspath(path)}: {_FOREIGN}")
    if faults and not records and not has_opening:
        raise ValueError(f"{os.fspath(path)} is not a tuning log, which is JSON Lines in UTF-8")
    return records, faults


def _lines(file: TextIO) -> Iterator[str]:
    """Of a line that is too long, only enough to show it."""
    while line := file.readline(LONGEST_LINE + 1):
        yield line.removesuffix("\n")
        while line and not line.endswith("\n"):
            line = file.readline(LONGEST_LINE)


def _parse(text: str, length: int) -> Record:
    if length > LONGEST_LINE:
        raise ValueError(f"it is longer than {LONGEST_LINE:,} characters")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("it is cut off, or is not JSON") from None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    if fields.keys() >= {"input", "config", "result"} or fields.keys() >= {"i", "r", "v"}:
        raise ValueError(_FOREIGN)
    if (version := fields.get("version")) != VERSION:
        raise ValueError(f"{_OTHER_VERSION} {version!r:.20}, and this topi-ext reads {VERSION}")
    return Record.from_fields(fields)
