"""The threads for CPU kernels that use TVM's pool: `schedules.build`'s, and format version 1's.

TVM gives each thread that launches a kernel a pool of workers. A forked child inherits the pool
of the thread that forked but not its workers, and hangs on it, even in `exit`. So the caller's
threads never launch kernels: they hand jobs to a thread of ours, which a child makes again.
"""

import atexit
import collections
import contextlib
import ctypes
import itertools
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import tvm_ffi

from schedules.host.cores import checked_count, default_count, usable_cpus

T = TypeVar("T")

_SHARE_ALL_GIVEN_CPUS = -3  # TVM's kSpecifyThreadShareAllCore
# After a job as brief as this, the next starts on its caller's core. Waking another core, and then
# the caller's again, would take several times as long as the job.
_BRIEF_SECONDS = 30e-6
_libc = ctypes.CDLL(None)
_SemT = ctypes.c_long * 4  # POSIX's sem_t

# TVM takes these from the environment only. By default it pins threads to cores that the process
# may not own, and an idle worker spins for 0.4 s; this count outlasts the gap between kernels.
os.environ.setdefault("TVM_BIND_THREADS", "0")
os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "3000")


def run(job: Callable[[], T], threads: int | None = None) -> T:
    """Call `job` on the kernel thread whose pool has `threads` threads, and wait for its result.

    Jobs with the same count queue. A job that a job starts runs in place, on the same pool.
    """
    if isinstance(threading.current_thread(), _KernelThread):
        return job()
    count = default_count() if threads is None else checked_count(threads)
    return (_kernel_threads.get(count) or _start(count)).call(job)


class _Semaphore:
    """Posts with the GIL released. A thread that Python's locks wake finds the GIL taken and goes
    back to sleep, which triples the context switches of a call.
    """

    __slots__ = ("_state",)

    def __init__(self) -> None:
        self._state = _SemT()
        _libc.sem_init(self._state, 0, 0)

    def post(self) -> None:
        _libc.sem_post(self._state)

    def wait(self) -> None:
        while _libc.sem_wait(self._state):  # a signal came, and Python's handler may now raise
            pass


class _Call:
    """A job and its outcome. Each has its own `done`, so an interrupted wait disturbs no other."""

    __slots__ = ("done", "error", "is_local", "job", "result")

    def __init__(self, job: Callable[[], Any], is_local: bool) -> None:
        self.job = job
        self.is_local = is_local
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = _Semaphore()


class _KernelThread(threading.Thread):
    def __init__(self, count: int) -> None:
        super().__init__(name=f"topi-ext kernels x{count}", daemon=True)
        self.busy = threading.RLock()
        self._calls: collections.deque[_Call] = collections.deque()
        self._called = _Semaphore()
        self._count = count
        self._configure_pool = tvm_ffi.get_global_func("runtime.config_threadpool")
        self._configured = self._was_brief = False

    def call(self, job: Callable[[], T]) -> T:
        call = _Call(job, is_local=self._was_brief)
        if call.is_local:
            with contextlib.suppress(OSError, ValueError):  # a sandbox may number CPUs oddly
                os.sched_setaffinity(self.native_id or 0, [_libc.sched_getcpu()])
        self._calls.append(call)
        self._called.post()
        if call.is_local:
            _libc.sched_yield()
        call.done.wait()
        if call.error is None:
            return call.result
        try:
            raise call.error
        finally:
            call.error = None  # else it and its traceback form a cycle that keeps the inputs alive

    def run(self) -> None:
        while True:
            self._called.wait()
            while self._calls:  # all of them: a caller may be interrupted before it posts
                self._answer(self._calls.popleft()).post()

    def _answer(self, call: _Call) -> _Semaphore:
        """Gives what to post, so that this thread has let go of the call when its caller wakes."""
        with _gate:  # a waiting fork goes first
            self.busy.acquire()
        try:
            if not self._configured:
                self._configure()
            if call.is_local or self._was_brief:
                os.sched_setaffinity(0, usable_cpus())
            self._was_brief = False
            start = time.perf_counter()
            call.result = call.job()
            self._was_brief = time.perf_counter() - start < _BRIEF_SECONDS
        except BaseException as error:
            call.error = _plain(error)
        self.busy.release()
        return call.done

    def _configure(self) -> None:
        cpus = usable_cpus()
        os.sched_setaffinity(0, cpus)  # the workers inherit it
        # TVM sizes the pool by the length of this list.
        listed = itertools.islice(itertools.cycle(sorted(cpus)), self._count)
        self._configure_pool(_SHARE_ALL_GIVEN_CPUS, self._count, [str(cpu) for cpu in listed])
        self._configured = True


def _plain(error: BaseException) -> BaseException:
    """TVM reports a failed allocation, its own or a parallel loop's, as a RuntimeError."""
    if isinstance(error, RuntimeError) and re.search("bad_alloc|cannot allocate its", str(error)):
        return MemoryError("cannot allocate the memory that a kernel needs")
    return error


_kernel_threads: dict[int, _KernelThread] = {}
_gate = threading.RLock()


def _start(count: int) -> _KernelThread:
    with _gate:
        if count not in _kernel_threads:
            thread = _KernelThread(count)
            thread.start()
            _kernel_threads[count] = thread
        return _kernel_threads[count]


def _pause() -> None:
    """Hold back new jobs and wait for the running ones, which may hold locks inside TVM."""
    _gate.acquire()
    for thread in _kernel_threads.values():
        with thread.busy:
            pass


def _resume() -> None:
    _gate.release()


def _forget_threads() -> None:
    global _gate
    _gate = threading.RLock()
    _kernel_threads.clear()


class _PauseAtExit:
    """Python kills a daemon thread that asks for the GIL during shutdown, and inside a call of TVM
    that aborts the process. So jobs stop for good, but only when `atexit` lets go of its handlers,
    since those that run after this one may still need a model.
    """

    _is_exiting = False  # `multiprocessing` also drops the handlers, in a child that lives on

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        if self._is_exiting:
            _pause()


atexit.register(_PauseAtExit())
os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_forget_threads)
