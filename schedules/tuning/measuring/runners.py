"""The job's side of its workers: one for this machine, or one for each RPC server."""

import multiprocessing
import os
import queue
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from tvm.target import Target

from schedules.host.machine import require_supported
from schedules.records.record import Key
from schedules.targets import machine_of
from schedules.tuning.measuring.candidate import Contest
from schedules.tuning.measuring.stations import Tracker

# tvm_ffi imports torch wherever it is installed, which would double the time to start.
_WORKER = (
    "import sys; sys.modules['torch'] = None; "
    "from schedules.tuning.measuring.worker import serve; serve(int(sys.argv[1]))"
)
_REQUESTS = 24  # for a server that is listed, but busy or out of reach: about two minutes
_TRIAL_SAMPLES = 10  # the timeout is for a trial: two candidates, five rounds
_LONGEST_DURATION = 1e6  # minutes or seconds: more is a mistake, and would overflow a timer
_LONGEST_ERROR = 500  # characters; TVM's may quote a whole function


class TrialError(Exception):
    """A candidate did not build, crashed, hung or gave a wrong value."""


def check_duration(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not 0 < value <= _LONGEST_DURATION:
        raise ValueError(f"{name} must be a number above 0, up to a million, not {value!r}")


def require_runs_here(target: Target) -> None:
    try:
        require_supported(machine_of(target))
    except ValueError as error:
        raise ValueError(
            f"this machine cannot run code for {Key.of('', target).target}: "
            "tune on one that can, through an RPC tracker"
        ) from error


class Runners:
    def __init__(self, tracker: Tracker | None, timeout: float) -> None:
        self.count = tracker.count_servers() if tracker else 1
        self._tracker = tracker
        self._timeout = timeout
        self._is_closed = False
        self._threads = ThreadPoolExecutor(self.count)
        self._workers = [_Worker() for _ in range(self.count)]
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def submit(self, contest: Contest) -> Future[np.ndarray]:
        """Its result is the seconds by candidate and round, or a `TrialError`."""
        return self._threads.submit(self._run, contest)

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.process.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.close()

    def _run(self, contest: Contest) -> np.ndarray:
        worker = self._idle.get()
        # A longer contest is allowed longer.
        timeout = self._timeout * max(1, len(contest.candidates) * contest.rounds / _TRIAL_SAMPLES)
        try:
            for _ in range(_REQUESTS):
                if self._is_closed:
                    raise TrialError("the job was stopped")
                if self._tracker:
                    self._tracker.count_servers()  # raises once there is nobody left to ask
                answer = worker.ask(contest, self._tracker, timeout)
                if isinstance(answer, np.ndarray):
                    return answer
                if not isinstance(answer, ConnectionError):
                    raise TrialError(" ".join(str(answer).split())[:_LONGEST_ERROR])
            raise ConnectionError(f"gave up after {_REQUESTS} requests: {answer}")
        finally:
            self._idle.put(worker)


class _Worker:
    """Long-lived, and started again only after it has died.

    Not TVM's `PopenWorker`, which reports every crash as "Subprocess terminated", without its
    signal, and imports torch, so that each start takes twice as long.
    """

    def __init__(self) -> None:
        self._start()

    def ask(
        self, contest: Contest, tracker: Tracker | None, timeout: float
    ) -> np.ndarray | Exception:
        if self.process.poll() is not None:
            self.close()
            self._start()
        try:
            self._connection.send((contest, tracker, timeout))
            return self._connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
        if status == -signal.SIGALRM:
            return RuntimeError(f"timed out after {timeout:g} s")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return RuntimeError(f"crashed: {cause}")

    def close(self) -> None:
        self._connection.close()
        self.process.kill()
        self.process.wait()

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                process_group=0,  # Ctrl-C is for the job, which then ends its workers
            )
