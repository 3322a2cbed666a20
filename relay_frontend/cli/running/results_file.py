"""Where the lines of JSON go: stdout, or a file from which a later run resumes."""

import base64
import collections
import contextlib
import fcntl
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec

from relay_frontend.cli.running import sources
from schedules.host.atomic_write import atomic_write

SUFFIXES = (".jsonl", ".ndjson")

_LINE_START = b'{"input": "'
_LONGEST_LINE = 1 << 26  # bytes, so that a large file of another kind is not read whole
_MOST_FRAMES = 1 << 30  # a year of video
_ADVICE = "choose another name, or delete it"


def as_text(name: str) -> str:
    """With `\\xe9` for a byte that is not UTF-8, since strict JSON has no way to hold one."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def line_for(
    path: str, fields: Mapping[str, Any], fingerprint: str | None, run: Mapping[str, Any]
) -> str:
    named = {"input": as_text(path)}
    if named["input"] != path:
        named["input_base64"] = base64.b64encode(os.fsencode(path)).decode()
    return json.dumps({**named, **fields, "fingerprint": fingerprint, "run": run}, allow_nan=False)


class _Line(msgspec.Struct):
    """What resuming reads of one."""

    input: str
    fingerprint: str | None
    run: dict[str, Any]
    input_base64: bytes | None = None
    frame: Annotated[int, msgspec.Meta(ge=0, le=_MOST_FRAMES)] | None = None
    last: bool = False
    error: str | None = None

    @property
    def path(self) -> str:
        return self.input if self.input_base64 is None else os.fsdecode(self.input_base64)


@dataclass(slots=True)
class Done:
    """The lines that one input already has."""

    name: str
    fingerprint: str | None
    lines: int = 0
    failures: int = 0
    is_ended: bool = False
    frames: bytearray = field(default_factory=bytearray)  # 1 for each that has its line

    def has(self, frame: int) -> bool:
        return frame < len(self.frames) and bool(self.frames[frame])

    @property
    def is_whole(self) -> bool:
        return self.is_ended and 0 not in self.frames

    def add(self, line: _Line) -> None:
        self.lines += 1
        self.failures += line.error is not None
        self.is_ended |= line.frame is None or line.last
        if line.frame is not None:
            self.frames.extend(bytes(max(0, line.frame + 1 - len(self.frames))))
            self.frames[line.frame] = 1


class Stdout(contextlib.AbstractContextManager["Stdout"]):
    def __init__(self) -> None:
        self.done: dict[str, Done] = {}
        self._at_first = self._leads_to()

    def __exit__(self, *_: object) -> None:
        pass

    def add(self, line: str) -> None:
        print(line + "\n", end="", flush=True)

    @property
    def is_read(self) -> bool:
        """`terminal.outliving_its_reader` turns stdout elsewhere once its reader has left."""
        return self._leads_to() == self._at_first

    @staticmethod
    def _leads_to() -> int | None:
        with contextlib.suppress(OSError, AttributeError):  # it may be no file, or absent
            return os.fstat(sys.stdout.fileno()).st_ino
        return None


class ResultsFile(contextlib.AbstractContextManager["ResultsFile"]):
    """`done` has what it holds of `files`. It changes nothing in a file that it refuses."""

    is_read = True

    def __init__(self, path: Path, run: Mapping[str, Any], files: Sequence[str]) -> None:
        self._path = path
        self._run = run
        self._file = self._locked()
        try:
            held = self._held()
            self.done, retried = self._matched(held, files)
            self._mend_the_end()
            if retried:
                self._drop(retried)
        except BaseException:
            self._file.close()
            raise

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, line: str) -> None:
        """Unbuffered, so that a kill tears one line at the most."""
        rest = line.encode() + b"\n"
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None

    def _locked(self) -> BinaryIO:
        file = open(self._path, "ab", buffering=0)  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise ValueError(f"another run is writing {self._path}") from None
        except OSError:  # some network file systems have no locks
            pass
        return file

    def _lines(self) -> Iterator[tuple[bytes, _Line | None]]:
        """Each with its text, but for a torn one at the end. A blank one is None."""
        with open(self._path, "rb") as file:
            for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
                bare = text.removeprefix(b"\xef\xbb\xbf").strip()
                try:
                    yield text, msgspec.json.decode(bare, type=_Line) if bare else None
                except (ValueError, RecursionError) as error:
                    is_last = not text.endswith(b"\n") and not file.peek(1)
                    if is_last and _is_torn(text, error, is_first=number == 1):
                        return
                    advice = _ADVICE if number == 1 else "delete that line, or choose another name"
                    raise ValueError(
                        f"cannot add to {self._path}: line {number} is not a result of "
                        f"`topi-ext run`; {advice}"
                    ) from None

    def _held(self) -> dict[str, Done]:
        held: dict[str, Done] = {}
        self._length = 0
        self._lacks_newline = False
        for text, line in self._lines():
            self._length += len(text)
            self._lacks_newline = not text.endswith(b"\n")
            if line is not None:
                self._check_run(line.run)
                held.setdefault(line.path, Done(line.path, line.fingerprint)).add(line)
        return held

    def _check_run(self, run: Mapping[str, Any]) -> None:
        if run.get("model") != self._run["model"]:
            raise ValueError(f"{self._path} holds the results of another model; {_ADVICE}")
        for key in sorted({*run, *self._run}):
            if run.get(key) != self._run.get(key):
                option = "--" + key.replace("_", "-")
                then, now = (
                    f"{option} {r[key]}".removesuffix(" True") if key in r else None
                    for r in (run, self._run)
                )
                raise ValueError(
                    f"{self._path} was made with {then or f'no {option}'}, but this run has "
                    f"{now or 'none'}; give the same, or another name"
                )

    def _matched(
        self, held: dict[str, Done], files: Sequence[str]
    ) -> tuple[dict[str, Done], set[str]]:
        """What each of `files` has, and the names in the lines that failed and get another try."""
        by_identity = {sources.identity(name): name for name in held}
        # After a move, or from another folder, a line's name leads nowhere.
        strays = collections.defaultdict(list)
        for before in reversed(held.values()):
            if not os.path.lexists(before.name):
                strays[os.path.basename(before.name), before.fingerprint].append(before)
        done, retried = {}, set()
        for file in files if held else ():
            name = by_identity.get(sources.identity(file))
            if name is None and not strays:
                continue
            fingerprint = sources.fingerprint(file)
            if name is None:
                if alike := strays.get((os.path.basename(file), fingerprint)):
                    done[file] = alike.pop()
            elif held[name].fingerprint == fingerprint or fingerprint is None:
                done[file] = held[name]
            elif held[name].failures:
                retried.add(name)
            else:
                raise ValueError(
                    f"{file} is not the file that {self._path} has results for: it has changed; "
                    "delete its lines there, or choose another name"
                )
        return done, retried

    def _mend_the_end(self) -> None:
        if self._length < os.fstat(self._file.fileno()).st_size:
            self._file.truncate(self._length)
        if self._lacks_newline:
            self.add("")

    def _drop(self, names: set[str]) -> None:
        with atomic_write(self._path) as file:
            file.writelines(t for t, line in self._lines() if line and line.path not in names)
        with self._file:
            self._file = self._locked()


def _is_torn(text: bytes, error: Exception, is_first: bool) -> bool:
    """Whether a last line is the start of one of ours. After a power cut it may end in zeros."""
    start = text.rstrip(b"\0")
    if isinstance(error, msgspec.ValidationError) or (is_first and not start):
        return False
    return _LINE_START.startswith(start[: len(_LINE_START)])
