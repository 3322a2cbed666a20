"""Work on several threads, with its results in order and a bounded part of it in memory."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AHEAD_PER_WORKER = 2  # so that one slow item does not leave the others idle


def mapped(work: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R, None, None]:
    """`Executor.map`, which before Python 3.14 takes all of `items` at once.

    Closing it drops what has not begun, and waits for the rest.
    """
    pending = collections.deque[Future[R]]()
    pool = ThreadPoolExecutor(workers, "topi-ext")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) > _AHEAD_PER_WORKER * workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
