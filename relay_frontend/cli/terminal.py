"""The command line's streams, and the progress, counts and warnings that it shows on stderr."""

import contextlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from tqdm import tqdm

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}]"


def one_line(text: object) -> str:
    return " ".join(line.strip() for line in str(text).splitlines() if line.strip())


def outliving_its_reader(stream: TextIO) -> TextIO:
    """`stream`, but silent once a reader such as `head` has left, so that the work is finished."""
    if not isinstance(stream, io.TextIOWrapper):  # the process was started without it
        return stream
    return io.TextIOWrapper(
        io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False)),
        stream.encoding,
        errors="backslashreplace",  # the locale may lack the script of a name
        line_buffering=True,
    )


class _Outlet(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # What is left in the buffer would fail again when the process ends.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if not isinstance(error, BrokenPipeError):
                raise
            return super().write(data)


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Show what the "topi_ext" logger records, and each warning in one line."""
    logger = logging.getLogger("topi_ext")
    handler = _Handler()
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning(one_line(message))
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        handler.close()


def show_progress(phase: str, done: int, total: int) -> None:
    logging.getLogger("topi_ext").debug(phase, extra={"progress": (phase, done, total)})


class _Handler(logging.Handler):
    """Draws a bar for records that carry `progress = (phase, done, total)`, and prints the rest."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self._draw(*progress)
        elif record.levelno >= logging.INFO:
            prefix = "topi-ext: warning: " if record.levelno >= logging.WARNING else ""
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)

    def close(self) -> None:
        self._erase()
        super().close()

    def _draw(self, phase: str, done: int, total: int) -> None:
        if self._bar is None:
            # `disable=None` draws only on a terminal, and so keeps logs clean.
            self._bar = tqdm(desc=phase, total=total, bar_format=_BAR, leave=False, disable=None)
        self._bar.desc = phase
        self._bar.n = done
        self._bar.total = total
        self._bar.refresh()
        if done >= total:
            self._erase()

    def _erase(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
