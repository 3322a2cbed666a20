"""Where a call's time goes, and how near each kernel comes to this machine's limits."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import KernelInfo
from relay_frontend.runtime.expression import evaluate

_RUNS = 9  # of which each kernel's median is taken
# The probes' rows, as they are compiled into every saved model.
_FMA_ROW = 256
_FMA_FLOPS_PER_ROW = 2**24
_COPY_ROW = 1024
_COPY_BYTES_PER_ROW = 2 * 4 * _COPY_ROW  # float32, read once and written once
_FMA_ROWS_PER_THREAD = 8  # so that the launch is a small part of the time
_FOOTPRINT_EXPONENTS = (19, 28)  # below, a probe times its own launch; above, no cache helps


@dataclass(frozen=True)
class KernelTime:
    """`efficiency` is the share reached of `limit`, "FMA peak" or "bandwidth", whichever binds."""

    layer: str
    operator: str
    seconds: float
    flops: float
    bytes: float
    limit: str
    efficiency: float


@dataclass(frozen=True)
class Profile:
    """Each kernel call's median time, in running order. Its `str` is a table."""

    kernels: tuple[KernelTime, ...]
    device: str
    peak_flops_per_second: float

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __str__(self) -> str:
        from tabulate import tabulate  # here, so that loading a model does not wait for it

        total = self.seconds
        # The user's own names come last, where no width or script can upset the columns.
        heading = ["ms", "share", "GFLOP/s", "GB/s", "of the limit", "operator", "layer"]
        rows = [
            [
                f"{k.seconds * 1e3:.3f}",
                f"{k.seconds / total:.1%}",
                f"{k.flops / k.seconds / 1e9:.1f}",
                f"{k.bytes / k.seconds / 1e9:.1f}",
                f"{k.efficiency:.0%} of {k.limit}",
                k.operator,
                k.layer if k.layer.isprintable() else repr(k.layer),
            ]
            for k in self.kernels
        ]
        table = tabulate(
            [heading, *rows], tablefmt="plain", colalign=["right"] * 5, disable_numparse=True
        )
        return (
            f"{table}\n{total * 1e3:.3f} ms in {len(self.kernels)} kernels; {self.device}; "
            f"measured FMA peak: {self.peak_flops_per_second / 1e9:.1f} GFLOP/s"
        )


class Timer(Protocol):
    """A model on its device, with the inputs of one call."""

    device: str
    parallelism: int

    def kernel_seconds(self) -> list[float]:
        """Of each kernel in one more call."""

    def probe(self, symbol: str, *buffers: np.ndarray) -> Callable[[], None]:
        """What runs the library's kernel `symbol` to its end."""


def measure(timer: Timer, kernels: Sequence[KernelInfo], sizes: Mapping[str, int]) -> Profile:
    """Profile one call, whose symbols have the values `sizes`."""
    runs = [timer.kernel_seconds() for _ in range(_RUNS)]
    if len(runs[0]) != len(kernels):
        raise RuntimeError(f"the model lists {len(kernels)} kernels, but ran {len(runs[0])}")
    peak = _fma_peak(timer)
    bandwidth = functools.cache(functools.partial(_bandwidth, timer))
    low, high = _FOOTPRINT_EXPONENTS
    rows = []
    for kernel, samples in zip(kernels, zip(*runs)):
        seconds = statistics.median(samples)
        flops = evaluate(kernel.flops, sizes)
        moved = evaluate(kernel.bytes, sizes)
        footprint = 2 ** min(round(math.log2(max(moved, 2**low))), high)
        least, limit = max((flops / peak, "FMA peak"), (moved / bandwidth(footprint), "bandwidth"))
        rows.append(
            KernelTime(kernel.layer, kernel.operator, seconds, flops, moved, limit, least / seconds)
        )
    return Profile(tuple(rows), timer.device, peak)


def _fma_peak(timer: Timer) -> float:
    out = arrays.empty((_FMA_ROWS_PER_THREAD * timer.parallelism, _FMA_ROW), np.float32)
    out.fill(0)
    return len(out) * _FMA_FLOPS_PER_ROW / _best_seconds(timer, "probe_fma", out)


def _bandwidth(timer: Timer, footprint: int) -> float:
    """Bytes a second, for work that touches `footprint` bytes and so fits the same cache."""
    buffers = arrays.empty((2, footprint // _COPY_BYTES_PER_ROW, _COPY_ROW), np.float32)
    buffers.fill(1)
    return footprint / _best_seconds(timer, "probe_copy", *buffers)


def _best_seconds(timer: Timer, symbol: str, *buffers: np.ndarray) -> float:
    call = timer.probe(symbol, *buffers)

    def seconds() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(seconds() for _ in range(2 * _RUNS))
