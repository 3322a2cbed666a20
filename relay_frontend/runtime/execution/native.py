"""A CPU model on its own C runtime: one copy of the weights, and a context for each stream."""

import contextlib
import ctypes
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Preparation
from relay_frontend.runtime.execution.native_library import NativeLibrary
from relay_frontend.runtime.execution.native_stream import Check, Stream
from relay_frontend.runtime.signature import Signature
from schedules.host import cores

_executors: "weakref.WeakSet[NativeExecutor]" = weakref.WeakSet()


class NativeExecutor:
    """Any thread may call it. Calls beyond the number of streams wait their turn."""

    _library: NativeLibrary | None = None

    def __init__(
        self, code: bytes, signature: Signature, threads: int | None = None, streams: int = 1
    ) -> None:
        self._signature = signature
        self._threads = threads
        self._stream_count = streams
        self._weights: Sequence[np.ndarray] = ()
        self._addresses = (ctypes.c_void_p * 0)()
        self._turns = itertools.count()
        self._forget_streams()
        self._library = NativeLibrary(code)
        _executors.add(self)

    def __del__(self) -> None:
        """In one place, since the collector may finalise a cycle's objects in any order."""
        if self._library is not None:
            for stream in self._made:
                self._library.context_free(stream.context)  # it waits for an interrupted call
            self._library.close()

    def use_weights(self, prepared: Sequence[np.ndarray]) -> None:
        """No call may be running, or begin meanwhile. With none, it lets go of the last ones."""
        for stream in self._made:
            stream.settle()
        self._weights = tuple(map(arrays.for_kernels, prepared))
        if not self._made:
            self._addresses = (ctypes.c_void_p * len(prepared))()
        if prepared:
            self._addresses[:] = [weight.ctypes.data for weight in self._weights]

    def run(self, inputs: Sequence[np.ndarray], check: Check) -> list[np.ndarray]:
        stream = self._streams.get(0)
        if stream is None or (stream.is_in_call and self._stream_count > 1):
            stream = self._free_stream()
        with stream.lock:
            if stream.is_in_call:  # a signal's handler is calling, from inside another call
                stream = self._stream(-id(stream))
            try:
                stream.is_in_call = True
                return stream.run(inputs, check)
            finally:
                stream.is_in_call = False

    @contextlib.contextmanager
    def timing(self, inputs: Sequence[np.ndarray], check: Check) -> Iterator["NativeTimer"]:
        stream = self._free_stream()
        with stream.lock:
            yield NativeTimer(stream, inputs, check)

    def _free_stream(self) -> Stream:
        for number in range(self._stream_count):
            if not (stream := self._stream(number)).is_in_call:
                return stream
        return self._stream(next(self._turns) % self._stream_count)

    def _stream(self, number: int) -> Stream:
        """With no lock, which a fork could leave held. A race makes one that is never used."""
        if number not in self._streams:
            assert self._library is not None
            share, left = divmod(self._threads or cores.default_count(), self._stream_count)
            threads = max(share + (0 <= number < left), 1)
            sides = self._signature.inputs, self._signature.outputs
            stream = Stream(self._library, self._addresses, threads, *sides)
            self._made.append(stream)
            self._streams.setdefault(number, stream)
        return self._streams[number]

    def _forget_streams(self) -> None:
        self._streams: dict[int, Stream] = {}
        self._made: list[Stream] = []


class NativeTimer:
    """What a profile asks of a model."""

    def __init__(self, stream: Stream, inputs: Sequence[np.ndarray], check: Check) -> None:
        self.parallelism = stream.threads
        self.device = f"threads: {stream.threads}"
        self.kernel_seconds = functools.partial(stream.kernel_seconds, inputs, check)
        self.size_of = stream.size_of
        self._stream = stream

    def probe(self, symbol: str, *buffers: np.ndarray) -> Callable[[], None]:
        return functools.partial(self._stream.probe, symbol, *buffers)


class Preparer:
    """A model's `prepare`, on this machine's CPU."""

    def __init__(self, preparation: Preparation, threads: int | None = None) -> None:
        self._executor = NativeExecutor(preparation.library, Signature.flat([], []), threads)

    def __call__(self, weights: Sequence[Any]) -> list[np.ndarray]:
        """What it gives shares no memory with `weights`."""
        self._executor.use_weights(weights)
        prepared = self._executor.run([], lambda _: None)
        self._executor.use_weights([])
        return prepared


def prepared_weights(preparation: Preparation) -> tuple[np.ndarray, ...]:
    return tuple(Preparer(preparation)(preparation.weights))


def _after_fork() -> None:
    """A thread that the child lacks may have been in the middle of changing any stream."""
    for executor in _executors:
        executor._forget_streams()


os.register_at_fork(after_in_child=_after_fork)
