"""The files that `--inputs` names, with those in its folders."""

import collections
import functools
import importlib.util
import logging
import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from relay_frontend.vision import video_formats

DRAWN_MARK = ".topi-ext-drawn"  # in a folder of drawings that lies among the inputs

_ARRAYS = {".npy", ".npz"}
_NO_PHOTOGRAPHS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}  # Pillow only recognises these
_OF_PHONES = {".avif", ".heic", ".heif"}  # Pillow may not read them, which must not pass unseen
_OF_SYSTEMS = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
_SAMPLED_BYTES = 1 << 15  # from each end of a file
# A change in these shows in their size or their ends. Two scans stored raw may differ only within.
_SAMPLED = {".jpg", ".jpeg", ".png", ".webp", ".npz", *video_formats.READ} - {".y4m"}
_READ_BYTES = 1 << 20
_MOST_SUFFIXES_NAMED = 5

_logger = logging.getLogger("topi_ext")


def suffix_of(path: str | Path) -> str:
    return os.path.splitext(path)[1].lower()


def is_video(path: str | Path) -> bool:
    return suffix_of(path) in video_formats.READ


def is_arrays(path: str | Path) -> bool:
    return suffix_of(path) in _ARRAYS


def identity(path: str) -> str:
    """The same however the way to its folder is spelled. A link to a file is an input itself."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def fingerprint(path: str) -> str | None:
    """What tells a file from a later one of its name, cheaply. None if it cannot be read."""
    try:
        if not os.path.isfile(path):  # a pipe would be used up
            return None
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            checksum = zlib.crc32(file.read(_SAMPLED_BYTES))
            if suffix_of(path) in _SAMPLED:
                file.seek(max(file.tell(), size - _SAMPLED_BYTES))
            while part := file.read(_READ_BYTES):
                checksum = zlib.crc32(part, checksum)
            return f"{size}-{checksum:08x}"
    except OSError:
        return None


def check_regular(path: str) -> None:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError(f"{path} is not a regular file")


class Sources:
    """`files` has each once: in the order given, and within a folder by name."""

    def __init__(self, given: Sequence[Path]) -> None:
        self.given = given
        self.unlisted = 0  # folders
        self._seen_folders: set[str] = set()
        self._passed_over = collections.Counter[str]()
        if not any(map(os.path.exists, given)):
            given[0].stat()  # raises, with the cause
        self.files: list[str] = []
        for path in map(str, given):
            found = self._under(path) if os.path.isdir(path) else [path]
            # By parts, so that a folder's files stay together.
            self.files += sorted(found, key=lambda name: name.replace(os.sep, "\0"))
        if len(given) > 1:
            first_names: dict[str, str] = {}
            for file in self.files:
                first_names.setdefault(identity(file), file)
            self.files = list(first_names.values())
        self._report()

    def same_as(self, path: Path | None) -> list[Path]:
        """Those that are this very file, by any name."""
        if not (path and path.exists()):
            return []
        return [Path(file) for file in self.files if os.path.exists(file) and path.samefile(file)]

    def _under(self, top: str) -> Iterator[str]:
        """Links come last, so that a folder with two names goes by its own."""
        real_top = Path(os.path.realpath(top))
        pending = collections.deque([top])
        while pending:
            folder = pending.popleft()
            real = os.path.realpath(folder)
            if real in self._seen_folders or Path(real) in real_top.parents:
                continue
            self._seen_folders.add(real)
            for name in self._names_in(folder):
                path = name if folder == os.curdir else os.path.join(folder, name)
                if not os.path.isdir(path):
                    if self._is_wanted(path):
                        yield path
                elif not os.path.exists(os.path.join(path, DRAWN_MARK)):
                    (pending.append if os.path.islink(path) else pending.appendleft)(path)

    def _names_in(self, folder: str) -> list[str]:
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            _logger.warning("cannot list %s: %s", folder, error.strerror)
            self.unlisted += 1
            return []
        return [name for name in names if name[0] != "." and name.lower() not in _OF_SYSTEMS]

    def _is_wanted(self, path: str) -> bool:
        is_wanted = suffix_of(path) in _wanted_suffixes() or (is_video(path) and _has_pyav())
        if not is_wanted:
            self._passed_over[suffix_of(path)] += 1
        return is_wanted

    def _report(self) -> None:
        counts = self._passed_over
        kinds = [
            f"{n} {end or 'unsuffixed'}" for end, n in counts.most_common(_MOST_SUFFIXES_NAMED)
        ]
        others = ", ".join(kinds) + ", ..." * (len(counts) > len(kinds))
        if counts.keys() & video_formats.READ:
            others += "; videos need: pip install 'topi-ext[video]'"
        if not self.files:
            names = ", ".join(map(str, self.given))
            raise ValueError(
                f"found no photographs, videos, .npy or .npz files in {names}"
                + f" (only {others})" * bool(counts)
            )
        if counts:
            _logger.info("passing over other files: %s", others)


@functools.cache
def _wanted_suffixes() -> set[str]:
    kinds = Image.registered_extensions().items()
    readable = {end for end, kind in kinds if kind in Image.OPEN and kind not in _NO_PHOTOGRAPHS}
    return readable | {".mpo"} | _OF_PHONES | _ARRAYS


def _has_pyav() -> bool:
    return importlib.util.find_spec("av") is not None
