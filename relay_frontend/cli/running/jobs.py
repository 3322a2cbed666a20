"""The inputs that are still to do, one photograph, file of arrays or frame at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from relay_frontend.cli.running import sources
from relay_frontend.cli.running.drawings import Drawings
from relay_frontend.cli.running.progress import Progress
from relay_frontend.cli.running.results_file import Done

if TYPE_CHECKING:
    from relay_frontend.vision.video import Frame


@dataclass(frozen=True)
class Job:
    file: str
    name: str  # in its line. A video goes on under the one that its first frames have.
    needs_line: bool  # one that has it runs again only to be drawn
    is_drawn: bool
    # Only of a video:
    fingerprint: str | None = None
    number: int | None = None
    frame: "Frame | None" = None
    error: Exception | None = None
    is_last: bool = False


def jobs_for(
    files: list[str],
    done: dict[str, Done],
    drawings: Drawings | None,
    progress: Progress,
    decoding_threads: int,
) -> Iterator[Job]:
    progress.expect(len(files) - len(done))
    for file in files:
        before = done.get(file) or Done(file, None)
        is_drawn = bool(drawings and drawings.target(file))
        has_results = before.lines > before.failures
        if before.is_whole and not (
            drawings and has_results and drawings.lacks(file, before.fingerprint)
        ):
            continue
        if sources.is_video(file):
            yield from _frames(file, before, is_drawn, progress, decoding_threads)
        else:
            yield Job(file, file, not before.is_whole, is_drawn)


def _frames(
    file: str, before: Done, is_drawn: bool, progress: Progress, threads: int
) -> Iterator[Job]:
    """From the first, since only counting tells a frame's number, and a video is drawn whole."""
    from relay_frontend.vision.video import Reader

    fingerprint = sources.fingerprint(file)
    try:
        sources.check_regular(file)
        reader = Reader(file, threads)
    except (ValueError, OSError) as error:
        yield Job(file, file, not before.lines, False, fingerprint, error=error)
        return
    with reader:
        progress.expect(max(0, reader.expected_count - max(before.lines, 1)))
        with_next = itertools.pairwise(itertools.chain(reader.frames(), [None]))
        for number, (found, following) in enumerate(with_next):
            if before.has(number) and not is_drawn:
                continue
            yield Job(
                file,
                before.name,
                needs_line=not before.has(number),
                is_drawn=is_drawn,
                fingerprint=fingerprint,
                number=number,
                frame=None if isinstance(found, Exception) else found,
                error=found if isinstance(found, Exception) else None,
                is_last=following is None,
            )
