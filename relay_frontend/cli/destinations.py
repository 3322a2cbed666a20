"""The check of a file that a command is about to write."""

from collections.abc import Iterable
from pathlib import Path


def check(destination: Path | None, sources: Iterable[Path | None]) -> None:
    """Refuse a place that cannot be written, or that holds something which the command reads."""
    if destination is None:
        return
    if destination.is_dir() or not destination.parent.is_dir():
        raise ValueError(f"cannot write {destination}: it must name a file in a folder that exists")
    for source in sources:
        if source and source.is_file() and destination.exists() and destination.samefile(source):
            raise ValueError(f"writing {destination} would replace {source}; choose another name")
