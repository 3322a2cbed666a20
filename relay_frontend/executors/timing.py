"""Timing a run, with the options of TVM's `time_evaluator`."""

import math
import time
from collections.abc import Callable

from tvm.runtime.module import BenchmarkResult


def timed(
    run: Callable[[], object],
    number: int,
    repeat: int,
    min_repeat_ms: float | None,
    cooldown_interval_ms: float,
    repeats_to_cooldown: int,
) -> BenchmarkResult:
    """`repeat` means, in seconds, each of `number` runs or of enough to last `min_repeat_ms`."""
    counts = dict(number=number, repeat=repeat, repeats_to_cooldown=repeats_to_cooldown)
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"cannot time with {name}={count}: it must be at least 1")

    def mean_seconds(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        return (time.perf_counter() - start) / runs

    run()  # loads the code
    least = (min_repeat_ms or 0) / 1000
    means: list[float] = []
    while len(means) < repeat:
        mean = mean_seconds(number)
        if mean * number < least:
            number = max(number + 1, math.ceil(least / mean))
            continue
        means.append(mean)
        if cooldown_interval_ms and len(means) % repeats_to_cooldown == 0:
            time.sleep(cooldown_interval_ms / 1000)
    return BenchmarkResult(means)
