"""Whole models before and after tuning: `python -m benchmarks.tuning.gain FOLDER NAME...`."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import relay_frontend as relay
from relay_frontend import autotvm

from .. import cpu
from ..narrow import networks

_TURNS = 41
_TURN_SECONDS = 0.05


def in_turns(runs: Sequence[Callable[[], object]]) -> np.ndarray:
    """The median seconds of a call, by run and turn."""
    seconds = np.empty((len(runs), _TURNS))
    for turn in range(_TURNS):
        for index in np.roll(range(len(runs)), turn):
            runs[index]()
            calls: list[float] = []
            while sum(calls) < _TURN_SECONDS:
                start = time.perf_counter()
                runs[index]()
                calls.append(time.perf_counter() - start)
            seconds[index, turn] = statistics.median(calls)
    return seconds


def before_and_after(
    network: networks.Network, precision: str, minutes: float, folder: Path
) -> list[Callable[[], object]]:
    """A call of the untuned build, and one of the tuned."""
    options = {} if precision == "float32" else network.options(precision)
    (x,) = network.args
    mod, params = relay.frontend.from_pytorch(network.module, [("x", tuple(x.shape))])
    tasks = autotvm.task.extract_from_program(mod, params=params, example_args=(x,), **options)
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / f"{network.spec.rpartition(':')[2]}_{precision}.jsonl"
    autotvm.tune(tasks, log_file=log, minutes=minutes, verbose=False)
    models = [relay.build(mod, params=params, tuning_records=logs, **options) for logs in ((), log)]
    return [partial(model, x.numpy()) for model in models]


def gain_of(name: str, precision: str, minutes: float, folder: Path) -> float:
    network = networks.seeded(name, batch=1)
    before, after = in_turns(before_and_after(network, precision, minutes, folder))
    low, gain, high = np.percentile(before / after, (25, 50, 75))
    print(
        f"{name} in {precision}: {np.median(before) * 1e3:.2f} ms to {np.median(after) * 1e3:.2f}; "
        f"{gain:.3f}x, and {low:.3f} to {high:.3f} in the middle half of the turns",
        flush=True,
    )
    return float(gain)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning.gain", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the logs; a job that one holds is resumed")
    parser.add_argument("names", nargs="+", metavar="NAME", help="as for `python -m benchmarks`")
    parser.add_argument("--precision", choices=("float32", "bfloat16", "int8"), default="float32")
    parser.add_argument("--minutes", type=float, default=10, help="for each model")
    arguments = parser.parse_args()
    print(cpu.name())
    gains = [
        gain_of(name, arguments.precision, arguments.minutes, arguments.folder)
        for name in arguments.names
    ]
    print(f"geometric mean: {statistics.geometric_mean(gains):.3f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
