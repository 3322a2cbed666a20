"""Where `--draw` puts each input's picture or video, which replaces no photograph unasked."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from relay_frontend.cli.files import photographs
from relay_frontend.cli.running import sources
from relay_frontend.cli.running.sources import Sources
from relay_frontend.vision import stamps, video_formats
from schedules.host import destinations
from schedules.host.atomic_write import atomic_write

if TYPE_CHECKING:
    from relay_frontend.vision.video import Clock, Writer

VIDEO = destinations.Kind.beginning("a video", video_formats.WRITTEN_START)

_PICTURES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp"}  # which can hold a stamp
_DRAFTS = ".topi-ext-*.tmp"  # `atomic_write`'s


class Drawings:
    """It checks every name, and makes nothing until `begin`."""

    def __init__(self, path: Path, inputs: Sources, others: Sequence[Path | None]) -> None:
        self._path = path
        self._began = time.time()
        self._needs_mark = False
        self._run: Mapping[str, Any] = {}
        drawn = [file for file in inputs.files if not sources.is_arrays(file)]
        if not drawn:
            raise ValueError("--draw needs a photograph or a video among --inputs")
        if _names_a_file(path):
            _check_file(path, drawn)
            destinations.check([(path, _kind(path))])
            self._targets = {drawn[0]: str(path)}
        else:
            self._check_folder(inputs.given)
            self._targets = {
                file: os.path.join(path, name) for file, name in _names(drawn, inputs.given).items()
            }
        self._check_targets([*inputs.files, *map(str, filter(None, others))])

    def target(self, file: str) -> Path | None:
        return Path(self._targets[file]) if file in self._targets else None

    def lacks(self, file: str, fingerprint: str | None) -> bool:
        """One that another model made, or that shows another input, does not count."""
        return file in self._targets and _stamp_of(self._targets[file]) != self._stamp(fingerprint)

    def begin(self, run: Mapping[str, Any]) -> None:
        self._run = run
        if not _names_a_file(self._path):
            self._path.mkdir(exist_ok=True)
        if self._needs_mark:
            (self._path / sources.DRAWN_MARK).touch()

    def write_picture(self, file: str, fingerprint: str | None, picture: Image.Image) -> None:
        target = Path(self._targets[file])
        target.parent.mkdir(parents=True, exist_ok=True)
        photographs.write_picture(target, picture, self._stamp(fingerprint))

    @contextlib.contextmanager
    def writing_video(
        self, file: str, fingerprint: str | None, size: tuple[int, int], clock: "Clock"
    ) -> Iterator["Writer"]:
        from relay_frontend.vision.video import Writer

        target = Path(self._targets[file])
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target) as draft:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(draft, fcntl.LOCK_EX)
            # By name, since Ctrl-C would be lost if it came while FFmpeg was calling Python.
            with Writer(draft.name, target.suffix, size, clock, self._stamp(fingerprint)) as writer:
                yield writer

    def sweep(self) -> None:
        """Remove what a run that was killed had half written. A live draft is newer, or locked."""
        for folder in set(map(os.path.dirname, self._targets.values())):
            for draft in Path(folder).glob(_DRAFTS):
                with contextlib.suppress(OSError), open(draft, "rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if draft.stat().st_mtime < self._began:
                        draft.unlink()

    def _stamp(self, fingerprint: str | None) -> str:
        return f"{stamps.MAKER} {json.dumps({**self._run, 'fingerprint': fingerprint})}"

    def _check_folder(self, given: Sequence[Path]) -> None:
        path = self._path
        if (path.exists() and not path.is_dir()) or not path.parent.is_dir():
            raise ValueError(f"cannot draw into {path}: it must name a folder in one that exists")
        real = Path(os.path.realpath(path))
        for folder in filter(Path.is_dir, given):
            if not real.is_relative_to(os.path.realpath(folder)):
                continue
            is_ours = (path / sources.DRAWN_MARK).exists() and not path.samefile(folder)
            if path.exists() and any(path.iterdir()) and not is_ours:
                raise ValueError(
                    f"cannot draw into {path}: what it holds is among the inputs, in {folder}; "
                    "choose a new folder"
                )
            self._needs_mark = True

    def _check_targets(self, kept: Sequence[str]) -> None:
        """As `destinations.check` does, in a time that does not grow with the square."""
        taken = {_key(file): file for file in kept}
        for target in self._targets.values():
            if (key := _key(target)) in taken:
                raise ValueError(
                    f"writing {target} would replace {taken[key]}; choose another name"
                )
            taken[key] = target
            if os.path.exists(target):
                destinations.check([(Path(target), _kind(target))])
                # The user did not name it, and two cameras' folders have the same names.
                is_asked = target == str(self._path) or not os.path.getsize(target)
                if not (is_asked or _stamp_of(target).startswith(stamps.MAKER)):
                    raise ValueError(
                        f"drawing into {self._path} would replace {target}, which no earlier run "
                        "of many inputs drew; choose another folder"
                    )


def _stamp_of(path: str) -> str:
    if not sources.is_video(path):
        return stamps.of_picture(path)
    from relay_frontend.vision.video import Reader

    with contextlib.suppress(ValueError), Reader(path) as reader:
        return reader.stamp
    return ""


def _key(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _kind(path: str | Path) -> destinations.Kind:
    return VIDEO if sources.is_video(path) else destinations.PICTURE


def _names_a_file(path: Path) -> bool:
    is_picture = sources.suffix_of(path) in Image.registered_extensions()
    return not path.is_dir() and (is_picture or sources.is_video(path))


def _check_file(path: Path, drawn: Sequence[str]) -> None:
    if len(drawn) > 1 or sources.is_video(path) != sources.is_video(drawn[0]):
        kind = "video" if sources.is_video(path) else "photograph"
        inputs = f"there are {len(drawn)} inputs" if len(drawn) > 1 else f"{drawn[0]} is none"
        raise ValueError(f"--draw {path} is for one {kind}, but {inputs}; name a folder")
    if not sources.is_video(path):
        photographs.check_picture_path(path)
    elif sources.suffix_of(path) not in video_formats.WRITTEN:
        endings = ", ".join(video_formats.WRITTEN)
        raise ValueError(f"cannot write {path}: end a video's name in one of {endings}")


def _names(files: Sequence[str], given: Sequence[Path]) -> dict[str, str]:
    """Each one's path below the folder that holds them all, with another suffix if it needs one."""
    folders = {os.path.abspath(path if path.is_dir() else path.parent) for path in given}
    top = os.path.commonpath(list(folders))
    names = {file: os.path.relpath(file, top) for file in files}
    taken = set(names.values())
    for file, name in names.items():
        if sources.suffix_of(name) not in (*_PICTURES, *video_formats.WRITTEN):
            while name in taken:
                name += ".mp4" if sources.is_video(file) else ".png"
            taken.add(name)
            names[file] = name
    return names
