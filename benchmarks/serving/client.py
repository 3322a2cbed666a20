"""The C program that these benchmarks start, and what a process holds."""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from schedules.host.native.building import INCLUDE


class Client:
    def __init__(self, folder: Path) -> None:
        self._program = folder / "client"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(
            ["cc", "-O2", source, f"-I{INCLUDE}", "-ldl", "-o", self._program], check=True
        )

    def command(self, job: str, model: Path, shape: Sequence[int]) -> list[str]:
        return list(map(str, (self._program, job, model, *shape)))


class Process:
    """It prints a number, and another after each line that it is sent."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self._folder = Path(f"/proc/{process.pid}")
        self.first = self._number()

    def next(self) -> float:
        print(file=self._process.stdin, flush=True)
        return self._number()

    def megabytes(self) -> float:
        """Its share of the pages that it has touched: PSS."""
        lines = (self._folder / "smaps_rollup").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6

    def holdings(self) -> str:
        threads, files = (len(os.listdir(self._folder / part)) for part in ("task", "fd"))
        return f"{self.megabytes():.2f} MB, {threads} threads, {files} descriptors"

    def _number(self) -> float:
        assert self._process.stdout is not None
        return float(self._process.stdout.readline())


@contextlib.contextmanager
def started(command: Sequence[str]) -> Iterator[Process]:
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        yield Process(child)
