"""The process that builds and runs candidates, so that a crash or a hang costs only a trial."""

import signal
import socket
from multiprocessing.connection import Connection

import numpy as np
from tvm.target import Target

from schedules.host import threads
from schedules.tuning.measuring.candidate import Contest
from schedules.tuning.measuring.measure import measure, prepare
from schedules.tuning.measuring.stations import PATIENCE, Local, Remote, Tracker


def serve(descriptor: int) -> None:
    """Answer each contest with its times or its error, until the job has gone."""
    connection = Connection(descriptor)
    local = Local()
    socket.setdefaulttimeout(PATIENCE)
    while True:
        try:
            connection.send(_answer(local, *connection.recv()))
        except (EOFError, OSError):
            return


def _answer(
    local: Local, contest: Contest, tracker: Tracker | None, timeout: float
) -> np.ndarray | Exception:
    def run() -> np.ndarray:
        # The alarm ends this process wherever it is stuck, even if the job was killed meanwhile.
        signal.setitimer(signal.ITIMER_REAL, timeout)
        prepared = prepare(contest)
        signal.setitimer(signal.ITIMER_REAL, timeout + (3 * PATIENCE if tracker else 0))
        target = Target(contest.target)
        station = Remote(tracker, target, contest.threads, timeout) if tracker else local
        return measure(contest, prepared, station)

    try:
        return threads.run(run, contest.threads)
    except ConnectionError as error:
        return ConnectionError(str(error))
    except Exception as error:
        return RuntimeError(str(error).strip() or type(error).__name__)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
