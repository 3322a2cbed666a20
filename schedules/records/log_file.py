"""Reading and appending tuning logs: JSON Lines that outlive kills, editors and each other."""

import contextlib
import fcntl
import json
import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import BinaryIO, NamedTuple, TextIO

from schedules.host.atomic_write import atomic_write
from schedules.records.record import VERSION, Record

LogPath = str | os.PathLike[str]

LONGEST_LINE = 1 << 20  # characters
_MOST_WARNINGS = 5  # one more counts the rest
_OPENING = '{"version": '  # of every line that we write
_NOT_JSON = "it is cut off, or is not JSON"
_FOREIGN = (
    "it comes from the old AutoTVM or auto-scheduler, whose schedules TVM no longer has; "
    "tune again with `topi-ext tune`"
)


class Line(NamedTuple):
    record: Record
    text: str  # as it stands in the log, with any keys that we do not know


class _Fault(NamedTuple):
    """A line that holds no record."""

    number: int
    cause: str
    is_cut_off: bool  # the beginning of a record, as a kill leaves it


def read(path: LogPath) -> list[Record]:
    """The records of a log. Each damaged line is reported, and skipped."""
    return [line.record for line in read_lines(path)]


def read_lines(path: LogPath) -> list[Line]:
    lines, faults = _scan(path)
    name = os.fspath(path)
    for number, cause, _ in faults[:_MOST_WARNINGS]:
        warnings.warn(f"{name}: skipped line {number}: {cause}", stacklevel=3)
    if rest := faults[_MOST_WARNINGS:]:
        warnings.warn(f"{name}: skipped {len(rest)} more, from line {rest[0].number}", stacklevel=3)
    return lines


def append(path: LogPath, records: Iterable[Record]) -> None:
    """Add whole lines, which are on the disk when this returns. Other jobs may do so too."""
    lines = [record.to_json() for record in records]
    if (longest := max(map(len, lines), default=0)) > LONGEST_LINE:
        raise ValueError(f"cannot log a record of {longest:,} characters: at most {LONGEST_LINE:,}")
    text = "".join(f"{line}\n" for line in lines).encode()
    with _locked(path) as file:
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


def merge(path: LogPath, lines: Iterable[Line], dropping: Collection[Record] = ()) -> int:
    """Add the lines that a log lacks, remove `dropping`, and return how many records it then has.

    Every other record stays, and so does whatever a job appends meanwhile.
    """
    with _locked(path):
        own, faults = _scan(path, lock=False)
        for number, cause, is_cut_off in faults:
            if not is_cut_off:
                raise ValueError(
                    f"rewriting {os.fspath(path)} would lose its line {number}: {cause}; "
                    "write to another file"
                )
        kept: dict[str, str] = {}
        for record, text in (*own, *lines):
            kept.setdefault(record.to_json(), text)
        for record in dropping:
            kept.pop(record.to_json(), None)
        with atomic_write(path) as file:
            file.writelines(f"{text}\n".encode() for text in kept.values())
    return len(kept)


def check_appendable(path: LogPath) -> None:
    """Raise if `path` holds something, and nothing shows it to be a log of this version."""
    lines, faults = _scan(path) if os.path.exists(path) else ([], [])
    for number, cause, is_cut_off in faults:
        if not lines and not is_cut_off:
            raise ValueError(f"cannot append to {os.fspath(path)}, for its line {number}: {cause}")


@contextlib.contextmanager
def _locked(path: LogPath) -> Iterator[BinaryIO]:
    """The log, open for appending, and this caller's alone."""
    while True:
        with open(path, "a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # While we waited, `merge` may have given the name to another file.
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                yield file
                return


def _scan(path: LogPath, lock: bool = True) -> tuple[list[Line], list[_Fault]]:
    """A log's lines that hold records, and the others."""
    lines: list[Line] = []
    faults: list[_Fault] = []
    has_opening = False
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        if lock:
            fcntl.flock(file, fcntl.LOCK_SH)
        for number, line in enumerate(_lines(file), 1):
            text = line.lstrip("\ufeff").strip()  # logs joined by `cat` keep each one's mark
            has_opening |= text.startswith(_OPENING)
            try:
                if text or len(line) > LONGEST_LINE:
                    lines.append(Line(_parse(text, len(line)), text))
            except ValueError as error:
                is_cut_off = str(error) == _NOT_JSON and _is_unfinished(text)
                faults.append(_Fault(number, str(error), is_cut_off))
    if not lines and any(fault.cause == _FOREIGN for fault in faults):
        raise ValueError(f"cannot use {os.fspath(path)}: {_FOREIGN}")
    if faults and not lines and not has_opening:
        raise ValueError(f"{os.fspath(path)} is not a tuning log, which is JSON Lines in UTF-8")
    return lines, faults


def _is_unfinished(text: str) -> bool:
    """Whether it is only a record's beginning. After `cat`, a whole record may follow one."""
    begins_once = _OPENING.startswith(text[: len(_OPENING)]) and _OPENING not in text[1:]
    return begins_once and text.count("{") > text.count("}")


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
        raise ValueError(_NOT_JSON) from None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    if fields.keys() >= {"input", "config", "result"} or fields.keys() >= {"i", "r", "v"}:
        raise ValueError(_FOREIGN)
    if (version := fields.get("version")) != VERSION:
        raise ValueError(f"its version is {version!r:.20}, and this topi-ext reads {VERSION}")
    return Record.from_fields(fields)
