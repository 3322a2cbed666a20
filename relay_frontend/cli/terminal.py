"""Progress, counts and warnings, as the command line shows them on stderr."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator

from tqdm import tqdm

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}]"


def one_line(text: object) -> str:
    return " ".join(line.strip() for line in str(text).splitlines() if line.strip())


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Show what the "topi_ext" logger records, and each warning in one line."""
    logger, handler = logging.getLogger("topi_ext"), _Handler()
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
        self._bar.desc, self._bar.n, self._bar.total = phase, done, total
        self._bar.refresh()
        if done >= total:
            self._erase()

    def _erase(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
