"""Where a call's time goes, and how near each kernel comes to this machine's limits."""

import functools
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import KernelInfo
from relay_frontend.runtime.execution.executor import Executor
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


def measure(
    executor: Executor,
    kernels: Sequence[KernelInfo],
    inputs: Sequence[Any],
    sizes: Mapping[str, int],
) -> Profile:
    """Profile one call, whose symbols have the values `sizes`."""
    runs = [_kernel_seconds(executor, kernels, inputs) for _ in range(_RUNS)]
    peak = _fma_peak(executor)
    bandwidth = functools.cache(functools.partial(_bandwidth, executor))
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
    return Profile(tuple(rows), str(executor.device), peak)


def _kernel_seconds(
    executor: Executor, kernels: Sequence[KernelInfo], inputs: Sequence[Any]
) -> list[float]:
    symbols = {kernel.symbol for kernel in kernels}
    moments: list[float] = []

    def observe(_function: object, symbol: str, *_: object) -> None:
        if symbol in symbols:
            executor.device.synchronize()
            moments.append(time.perf_counter())

    executor.run_observed(inputs, observe)
    if len(moments) != 2 * len(kernels):
        raise RuntimeError(f"the model lists {len(kernels)} kernels, but ran {len(moments) // 2}")
    return [end - start for start, end in zip(moments[::2], moments[1::2])]


def _fma_peak(executor: Executor) -> float:
    out = arrays.empty((_FMA_ROWS_PER_THREAD * executor.device.parallelism, _FMA_ROW), np.float32)
    out.fill(0)
    return len(out) * _FMA_FLOPS_PER_ROW / _best_seconds(executor, "probe_fma", out)


def _bandwidth(executor: Executor, footprint: int) -> float:
    """Bytes a second, for work that touches `footprint` bytes and so fits the same cache."""
    buffers = arrays.empty((2, footprint // _COPY_BYTES_PER_ROW, _COPY_ROW), np.float32)
    buffers.fill(1)
    return footprint / _best_seconds(executor, "probe_copy", *buffers)


def _best_seconds(executor: Executor, symbol: str, *buffers: np.ndarray) -> float:
    call = executor.bound_kernel(symbol, *buffers)

    def seconds() -> float:
        start = time.perf_counter()
        call()
        executor.device.synchronize()
        return time.perf_counter() - start

    return min(seconds() for _ in range(2 * _RUNS))
