"""The files that `dump_ir` writes: the IR after each phase, and each kernel's code."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from schedules.host import destinations
from schedules.host.atomic_write import atomic_write

_NAME = re.compile(r"\d+-\w+\.txt|main\d+_\w+\.(s|cu)")
_SOURCE = "/* A kernel of topi-ext. */\n"
# As TVM prints a module, or as a `Graph` prints itself.
_IR = destinations.Kind.beginning(
    "a dump of IR",
    rb"# from |from __future__ import annotations\n+# from |@I\.|\w* ?%0\b|/\* A kernel"
    rb"|# The calls of |; The program of ",
)


class IrDump:
    """Writes the IR after each phase into a folder, if there is one."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._folder = folder
        self._count = 0

    def __call__(self, phase: str, ir: object) -> None:
        if self._folder is not None:
            self._write(f"{self._count}-{phase}.txt", str(ir))
            self._count += 1

    def kernels(self, sources: Iterable[tuple[str, str]]) -> None:
        """Each file's name and text. They are not even made unless there is a folder."""
        for name, text in sources if self._folder is not None else ():
            self._write(name, _SOURCE + text)

    def _write(self, name: str, text: str) -> None:
        assert self._folder is not None
        Path(self._folder).mkdir(parents=True, exist_ok=True)
        path = Path(self._folder, name)
        if path.is_symlink():
            raise ValueError(f"cannot write {path}: it is a link; dump the IR into another folder")
        destinations.check([(path, _IR)])
        with atomic_write(path) as file:
            file.write(text.encode())


def check_apart(folder: Path, output: Path) -> None:
    """Refuse another output that a dump into `folder` may take the place of."""
    real_folder, real_output = Path(os.path.realpath(folder)), Path(os.path.realpath(output))
    is_a_dump = real_output.parent == real_folder and _NAME.fullmatch(real_output.name)
    if is_a_dump or real_folder.is_relative_to(real_output):
        raise ValueError(f"the IR in {folder} needs the name {output}; give each output its own")
