"""A line of JSON for each of many inputs.

This thread decodes videos, and writes lines and videos in order. Workers do all the rest for one
input each, so that reading one overlaps with running another.
"""

import argparse
import contextlib
import hashlib
import importlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from relay_frontend.cli.running import heap, overlap, results_file, sources
from relay_frontend.cli.running.drawings import Drawings
from relay_frontend.cli.running.jobs import Job, jobs_for
from relay_frontend.cli.running.predictor import Prediction, Predictor
from relay_frontend.cli.running.progress import Progress
from relay_frontend.cli.running.records import Recorder
from relay_frontend.cli.running.results_file import ResultsFile, Stdout
from relay_frontend.cli.running.sources import Sources
from relay_frontend.cli.terminal import one_line
from schedules.host import cores, destinations

if TYPE_CHECKING:
    from relay_frontend.vision.video import Writer

_MOST_USUAL_STREAMS = 8  # each has its own working memory
_MOST_READERS = 16  # beyond that, they would mostly wait for the GIL
_THREADS_PER_DECODER = 4  # a frame takes less time to decode than to prepare and run
_INPUTS_BETWEEN_TRIMS = 200  # so that what is given back and then taken again costs little
_DIGEST_LENGTH = 16
_FOR_ONE_INPUT = ("print_time", "profile", "print_precision")

_logger = logging.getLogger("topi_ext")
_current = threading.local()  # its `file` is what a worker is reading


@dataclass(frozen=True)
class _Outcome:
    job: Job
    line: str | None
    failure: str | None = None  # which its line tells
    warning: str | None = None
    picture: Image.Image | None = None  # of a frame


class ManyInputs:
    """Making one checks all that can be checked without the model, and writes nothing."""

    def __init__(self, arguments: argparse.Namespace, model_files: Sequence[Path]) -> None:
        _check_options(arguments)
        self._arguments = arguments
        self._model_files = model_files
        self._sources = Sources(arguments.inputs)
        self._has_failed = bool(self._sources.unlisted)
        files = self._sources.files
        has_video = any(map(sources.is_video, files))
        if has_video:
            importlib.import_module("av")  # so that its absence shows now
        read = [*model_files, *self._sources.same_as(arguments.outputs)]
        destinations.check([(arguments.outputs, None)], read)
        self._drawings = None
        if arguments.draw:
            others = [*model_files, arguments.outputs]
            self._drawings = Drawings(arguments.draw, self._sources, others)
        self._threads = arguments.threads or cores.default_count()
        usual = min(self._threads, _MOST_USUAL_STREAMS)
        self.streams: int = arguments.streams or (usual if has_video else min(usual, len(files)))

    def run(self, predictor: Predictor) -> int:
        """The exit status."""
        arguments, files = self._arguments, self._sources.files
        if example := next((file for file in files if not sources.is_arrays(file)), None):
            predictor.check_takes_photographs(example)
            predictor.warn_of_three_classes()
        if self._drawings:
            predictor.check_drawable()
        recorder = Recorder(predictor, arguments.print_top, arguments.min_score)
        run = {"model": _digest(self._model_files), **recorder.options()}
        worker = _Worker(recorder, run, self._drawings, self.streams)
        with ResultsFile(arguments.outputs, run, files) if arguments.outputs else Stdout() as lines:
            if self._drawings:
                self._drawings.begin(run)
            earlier = sum(done.lines for done in lines.done.values())
            failures = sum(done.failures for done in lines.done.values())
            # Lines that go to the terminal show the progress themselves.
            has_bar = bool(arguments.outputs) or not (sys.stdout and sys.stdout.isatty())
            with Progress(earlier, failures, has_bar) as progress:
                is_finished = self._work(worker, lines, progress)
        if not is_finished:
            return 0
        if self._drawings:
            self._drawings.sweep()
        _logger.info(progress.summary())
        return int(bool(progress.failures or self._has_failed))

    def _work(self, worker: "_Worker", lines: ResultsFile | Stdout, progress: Progress) -> bool:
        """False if it stopped because nobody would see the rest."""
        decoders = max(1, self._threads // _THREADS_PER_DECODER)
        jobs = jobs_for(self._sources.files, lines.done, self._drawings, progress, decoders)
        # One more than the streams, so that each finds an input ready.
        workers = max(self.streams + 1, min(self._threads, _MOST_READERS))
        outcomes = overlap.mapped(worker.outcome, jobs, workers)
        with contextlib.ExitStack() as stack:
            stack.enter_context(_naming_files_in_warnings())
            video = stack.enter_context(contextlib.ExitStack())
            stack.enter_context(contextlib.closing(outcomes))
            stack.callback(worker.stopped.set)
            writer: Writer | None = None
            for count, outcome in enumerate(outcomes, 1):
                if count % _INPUTS_BETWEEN_TRIMS == 0:
                    heap.give_back_holes()
                job, picture = outcome.job, outcome.picture
                if picture and job.frame and self._drawings:
                    writer = writer or video.enter_context(
                        self._drawings.writing_video(
                            job.file, job.fingerprint, picture.size, job.frame.clock
                        )
                    )
                    writer.add(picture, job.frame.time)
                if job.is_last:  # before its line, which says that all is done
                    video.close()
                    writer = None
                if problem := outcome.failure or outcome.warning:
                    _logger.warning(problem)
                    self._has_failed = True
                if outcome.line:
                    lines.add(outcome.line)
                    progress.advance(has_failed=bool(outcome.failure))
                if not (self._drawings or lines.is_read):
                    return False
        return True


class _Worker:
    """What any thread may do for a job. A failure of the input is an outcome; any other raises."""

    def __init__(
        self, recorder: Recorder, run: dict[str, Any], drawings: Drawings | None, streams: int
    ) -> None:
        self.stopped = threading.Event()
        self._recorder = recorder
        self._run = run
        self._drawings = drawings
        # The model's own queue would leave a call waiting for one stream while another is free.
        self._streams = threading.Semaphore(streams)

    def outcome(self, job: Job) -> _Outcome:
        _current.file = job.file
        is_video = sources.is_video(job.file)
        fingerprint = job.fingerprint if is_video else sources.fingerprint(job.file)
        fields: dict[str, Any] = {} if job.number is None else {"frame": job.number}
        if job.frame:
            fields["time"] = round(float(job.frame.time), 6)
        if job.is_last:
            fields["last"] = True
        failure = warning = picture = None
        try:
            prediction = self._predicted(job)
        except (ValueError, TypeError, IndexError, ArithmeticError, OSError, MemoryError) as error:
            failure = fields["error"] = _explained(error, job)
            if isinstance(error, MemoryError) and not is_video:
                fingerprint = None  # so that the next run tries it again
        else:
            fields |= self._recorder.fields(prediction) if job.needs_line else {}
            try:
                picture = self._drawn(job, fingerprint, prediction)
            except ValueError as error:  # or every later run would stop at this input too
                warning = f"not drawn: {_explained(error, job)}"
        line = results_file.line_for(job.name, fields, fingerprint, self._run)
        return _Outcome(job, line if job.needs_line else None, failure, warning, picture)

    def _drawn(
        self, job: Job, fingerprint: str | None, prediction: Prediction
    ) -> Image.Image | None:
        """A frame's picture, which must wait for its turn. A photograph's is written here."""
        if not (job.is_drawn and self._drawings):
            return None
        picture, _ = prediction.drawn(self._recorder.least)
        if job.frame:
            return picture
        self._drawings.write_picture(job.file, fingerprint, picture)
        return None

    def _predicted(self, job: Job) -> Prediction:
        predictor = self._recorder.predictor
        if job.error:
            raise job.error
        if job.frame:
            inputs, photograph = predictor.take(job.frame)
        else:
            sources.check_regular(job.file)
            inputs, photograph = predictor.read(job.file)
        with self._streams:
            if self.stopped.is_set():
                raise CancelledError
            return Prediction(predictor, predictor.runner.run(inputs), photograph)


def _check_options(arguments: argparse.Namespace) -> None:
    if not arguments.inputs:
        raise ValueError(f"give --inputs, since {arguments.outputs} gets a line for each")
    for name in _FOR_ONE_INPUT:
        if getattr(arguments, name):
            option = "--" + name.replace("_", "-")
            raise ValueError(f"{option} is for one input, and does not go with lines of JSON")
    if arguments.outputs and sources.suffix_of(arguments.outputs) not in results_file.SUFFIXES:
        raise ValueError(
            f"cannot write {arguments.outputs}: many inputs get a line of JSON each; "
            "end the name in .jsonl"
        )


def _digest(files: Sequence[Path]) -> str:
    """The start of their SHA-256, one after another."""
    digest = hashlib.sha256()
    for path in files:
        with open(path, "rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _explained(error: Exception, job: Job) -> str:
    text = one_line(error.strerror if isinstance(error, OSError) and error.strerror else error)
    if str(Path(job.file)) not in text:
        text = f"{job.file}: {text}"
    return results_file.as_text(text if job.number is None else f"frame {job.number}: {text}")


@contextlib.contextmanager
def _naming_files_in_warnings() -> Iterator[None]:
    """Threads share the filters. With `open_photograph`'s set already, its own changes nothing."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        show = warnings.showwarning

        def with_file(message: Warning | str, *place: Any, **more: Any) -> None:
            file = getattr(_current, "file", None)
            show(f"{file}: {message}" if file else message, *place, **more)

        warnings.showwarning = with_file  # type: ignore[assignment]
        yield
