"""Jobs in a process of their own, so that a hang or a fault of the GPU costs only its job."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

EIGHT_MINUTES = 480  # seconds
_MARGIN = 15  # seconds, for Python to start and to stop
_SPAWN = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


class JobError(Exception):
    pass


class OutOfTimeError(JobError):
    pass


class Worker:
    """All its jobs end within `seconds` of now, and each within `seconds_a_job`."""

    def __init__(self, seconds: float, seconds_a_job: float) -> None:
        self._deadline = time.monotonic() + seconds - _MARGIN
        self._seconds_a_job = seconds_a_job
        self._running: tuple[Any, Connection] | None = None

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def run(self, job: Callable[..., Any], *args: Any) -> Any:
        if self.seconds_left <= 0:
            raise OutOfTimeError("out of time")
        process, pipe = self._running = self._running or _started()
        try:
            pipe.send((job, args))
            if not pipe.poll(max(min(self.seconds_left, self._seconds_a_job), 0)):
                if self.seconds_left <= 0:
                    raise OutOfTimeError("out of time")
                raise JobError(f"it took over {self._seconds_a_job:g} s")
            result, error = pipe.recv()
            if error:
                raise JobError(error)
        except (EOFError, ConnectionError):
            self.close()
            raise JobError(f"its process ended with status {process.exitcode}") from None
        except JobError:
            self.close()  # after a fault, CUDA fails for the rest of the process
            raise
        return result

    def close(self) -> None:
        if self._running:
            process, pipe = self._running
            process.kill()
            process.join(_MARGIN / 3)
            pipe.close()
            self._running = None


def _started() -> tuple[Any, Connection]:
    ours, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _serve(pipe: Connection) -> None:
    while True:
        job, args = pipe.recv()
        try:
            pipe.send((job(*args), None))
        except Exception as error:
            pipe.send((None, f"{type(error).__name__}: {error!s:.500}"))
