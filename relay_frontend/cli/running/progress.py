"""How far a run of many inputs has come: a bar on a terminal, and now and then a line in a log."""

import contextlib
import logging
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30
_BAR = "{percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}<{remaining}, {rate_fmt}]"

_logger = logging.getLogger("topi_ext")


class Progress(contextlib.AbstractContextManager["Progress"]):
    """Counts lines. `earlier` ones are another run's, and `earlier_failures` are among them."""

    def __init__(self, earlier: int, earlier_failures: int, has_bar: bool) -> None:
        self.failures = earlier_failures
        self._earlier = self._total = earlier
        self._count = 0
        self._start = self._last_line = time.monotonic()
        # `disable=None` draws only on a terminal.
        self._bar = tqdm(
            initial=earlier,
            total=earlier or 1,
            unit=" inputs",
            bar_format=_BAR,
            leave=False,
            dynamic_ncols=True,
            disable=None if has_bar else True,
        )

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def expect(self, more: int) -> None:
        self._total += more

    def advance(self, has_failed: bool) -> None:
        self._count += 1
        self.failures += has_failed
        done = self._earlier + self._count
        self._bar.total = max(self._total, done)  # a video's header may be wrong
        self._bar.update()
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            _logger.info("%s of %s, %s", f"{done:,}", f"{self._bar.total:,}", self._rate())

    def summary(self) -> str:
        seconds = time.monotonic() - self._start
        parts = [f"{self._count:,} done in {seconds:.1f} s, {self._rate()}"]
        parts += [f"{self._earlier:,} were done before"] * bool(self._earlier)
        parts += [f"{self.failures:,} failed"] * bool(self.failures)
        return "; ".join(parts)

    def _rate(self) -> str:
        return f"{self._count / (time.monotonic() - self._start):.1f} a second"
