"""The check of the files that a command is about to write, so that it destroys no other."""

import gzip
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

_HEAD_BYTES = 1024  # enough for what comes before an SVG's first element
_SVG = rb"(<[?!][^>]*>\s*)*<svg"


class Kind(NamedTuple):
    """A kind of file. Its contents tell it, since any file may have any name."""

    name: str
    is_in: Callable[[Path], bool]

    @classmethod
    def beginning(cls, name: str, pattern: bytes) -> "Kind":
        return cls(name, lambda path: _begins(path, pattern))


def check(
    outputs: Sequence[tuple[Path | None, Kind | None]], inputs: Iterable[Path | None] = ()
) -> None:
    """Refuse an output that would replace an input, another output or a file of another kind.

    The caller checks the contents of an output that has no kind.
    """
    read = list(filter(None, inputs))
    written: list[Path] = []
    for path, kind in outputs:
        if path is None:
            continue
        if (path.exists() and not path.is_file()) or not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: it must name a file in a folder that exists")
        for other in read:
            if other.is_file() and _is_same(path, other):
                raise ValueError(f"writing {path} would replace {other}; choose another name")
        for other in written:
            if _is_same(path, other):
                raise ValueError(f"{other} and {path} are one file; give each output its own")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"cannot write {path}: it is write-protected")
        if kind and path.exists() and path.stat().st_size and not kind.is_in(path):
            raise ValueError(
                f"writing {path} would replace a file that is not {kind.name}; "
                "choose another name, or delete it"
            )
        written.append(path)


def _is_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def _begins(path: Path, pattern: bytes) -> bool:
    with open(path, "rb") as file:
        return bool(re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL))


def _holds_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return _begins(path, rb"\x93NUMPY")


def _holds_picture(path: Path) -> bool:
    if _begins(path, rb"%PDF|%!PS|%% Creator: Matplotlib|" + _SVG):
        return True
    try:
        if _begins(path, rb"\x1f\x8b"):  # as .svgz does
            with gzip.open(path) as file:
                return bool(re.match(_SVG, file.read(_HEAD_BYTES)))
        Image.open(path).close()
    except Exception:  # each of Pillow's decoders fails in its own way
        return False
    return True


ARRAYS = Kind("a NumPy file", _holds_arrays)
PICTURE = Kind("a picture", _holds_picture)
