"""In the unpacked kit: `python -m benchmarks.gpu.tune`. Races prebuilt variants' kernels."""

import argparse
import contextlib
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from relay_frontend.runtime.execution.executor import Executor
from relay_frontend.runtime.execution.gpu import Gpu
from relay_frontend.runtime.execution.gpu_streams import capture
from relay_frontend.runtime.model import Model, runner_of

from ..work import Work
from . import packed, values
from .budget import EIGHT_MINUTES, JobError, Worker
from .cases import CASES

_SECONDS_A_VARIANT = 120
_LAUNCHES = 10  # in a graph, so that neither Python nor the wait is a large part of the time
_LEAST_GAIN = 1.03

Line = dict[str, Any]  # of a tuning log


def main() -> int:
    names = [name for name in packed.names() if packed.variants_of(name)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=EIGHT_MINUTES, help="for the whole run")
    parser.add_argument("--rounds", type=int, default=3, help="in a trial, and in its repeat")
    parser.add_argument("-o", "--output", type=Path, default=Path("tuning.jsonl"))
    arguments = parser.parse_args()
    if not names:
        parser.error("the kit has no variants: pack it with --tune CASE")
    if arguments.rounds < 1:
        parser.error(f"--rounds is 1 or more, not {arguments.rounds}")
    failures = 0
    with contextlib.closing(Worker(arguments.seconds, _SECONDS_A_VARIANT)) as worker:
        for name in names:
            for folder in packed.variants_of(name):
                try:
                    lines = worker.run(_try_variant, name, folder, arguments.rounds)
                except JobError as error:
                    print(f"{name}, {folder.name}: FAILED: {error}", flush=True)
                    failures += 1
                    continue
                with arguments.output.open("a", encoding="utf-8") as log:
                    log.writelines(json.dumps(line) + "\n" for line in lines)
                wins = sum(line["status"] == "confirmed" for line in lines)
                print(f"{name}, {folder.name}: faster in {wins} kernels", flush=True)
    return int(failures > 0)


def judged(
    records: dict[str, Line], measure: Callable[[Collection[str]], dict[str, tuple[float, float]]]
) -> list[Line]:
    """A trial for each of `records`, and a verdict from new times for each that won its trial.

    `measure` gives, for each of some workloads, the seconds of the variant and of the default.
    """

    def lines(workloads: Collection[str], won: str, lost: str) -> dict[str, Line]:
        start = time.monotonic()
        times = measure(workloads) if workloads else {}
        when = {"time": time.time(), "spent": (time.monotonic() - start) / max(len(times), 1)}
        return {
            key: records[key]
            | when
            | {"status": won if _wins(*pair) else lost}
            | dict(zip(("seconds", "default_seconds"), pair))
            for key, pair in times.items()
        }

    trials = lines(records, "trial", "trial")
    winners = [key for key, x in trials.items() if _wins(x["seconds"], x["default_seconds"])]
    return [*trials.values(), *lines(winners, "confirmed", "rejected").values()]


def _wins(seconds: float, default_seconds: float) -> bool:
    return seconds * _LEAST_GAIN < default_seconds


@functools.lru_cache(1)
def _default(name: str) -> tuple[Model, Work, Any]:
    module, args = CASES[name].load()
    return packed.model_in(packed.FOLDER / name, module), (module, args), module(*args)


@torch.no_grad()
def _try_variant(name: str, folder: Path, rounds: int) -> list[Line]:
    default, work, want = _default(name)
    variant = packed.model_in(folder, work[0])
    error, limit = values.error_and_limit(variant, work, want, CASES[name].precision)
    if not error <= limit:
        raise ValueError(f"its values are wrong: the error is {error:.1e}, over {limit}")
    notes = packed.notes_in(folder)
    sides = (variant, notes), (default, packed.notes_in(folder.parent))

    def measure(workloads: Collection[str]) -> dict[str, tuple[float, float]]:
        def turn(model: Model, own_notes: dict[str, Any]) -> dict[str, float]:
            wanted = {s: key for s, key in own_notes["workloads"].items() if key in workloads}
            return _kernel_seconds(model, tree_leaves(work[1]), wanted)

        ours, theirs = zip(*([turn(*side) for side in sides] for _ in range(rounds)))
        return {key: (_median(ours, key), _median(theirs, key)) for key in workloads}

    return judged(notes["records"], measure)


def _median(turns: Collection[dict[str, float]], key: str) -> float:
    return statistics.median(turn[key] for turn in turns)


def _kernel_seconds(model: Model, inputs: list[Any], workloads: dict[str, str]) -> dict[str, float]:
    """For each of `workloads`, given by symbol, on the tensors that reach its kernel."""
    seconds: dict[str, float] = {}

    def observed_run(executor: Executor) -> None:
        def observe(kernel: Any, symbol: str, is_before: bool, _result: Any, *args: Any) -> None:
            if not is_before and symbol in workloads and workloads[symbol] not in seconds:
                assert isinstance(executor.device, Gpu)
                launch = functools.partial(kernel, *args)
                seconds[workloads[symbol]] = _launch_seconds(executor.device, launch)

        executor.run_observed(inputs, observe)

    runner_of(model).on_executor(observed_run)
    return seconds


def _launch_seconds(gpu: Gpu, launch: Callable[[], Any]) -> float:
    graph = capture(gpu.index, lambda: [launch() for _ in range(_LAUNCHES)])
    if graph is None:
        raise RuntimeError("a kernel's launches could not be captured")
    graph.launch(gpu.stream)  # the first launch uploads it
    gpu.synchronize()
    start = time.perf_counter()
    graph.launch(gpu.stream)
    gpu.synchronize()
    return (time.perf_counter() - start) / _LAUNCHES


if __name__ == "__main__":
    sys.exit(main())
