"""In the unpacked kit: `python -m benchmarks.gpu.check`. Checks all values, then races PyTorch."""

import argparse
import contextlib
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map

from relay_frontend.runtime.model import Model
from schedules.host.atomic_write import atomic_write

from ..work import Work
from . import packed, racing, values
from .budget import EIGHT_MINUTES, JobError, OutOfTimeError, Worker
from .cases import CASES

_SECONDS_A_CASE = 90

Result = dict[str, Any]


def main() -> int:
    names = packed.names()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(names)}")
    parser.add_argument("--profile", action="store_true", help="also save each kernel's time")
    parser.add_argument("--seconds", type=float, default=EIGHT_MINUTES, help="for the whole run")
    parser.add_argument("-o", "--output", type=Path, default=Path("results.json"))
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"the kit has no case {', '.join(sorted(unknown))}")
    if not names:
        parser.error(f"there are no cases in {packed.FOLDER}: run this in an unpacked kit")
    cases: dict[str, Result] = {name: {"values": "not run"} for name in arguments.cases or names}
    results: Result = {"gpu": None, "torch": torch.__version__, "cases": cases}

    def save() -> None:
        with atomic_write(arguments.output) as file:
            file.write(json.dumps(results, indent=1).encode())

    save()
    with contextlib.closing(Worker(arguments.seconds, _SECONDS_A_CASE)) as worker:
        results |= _attempt(worker, "gpu_error", _describe_gpu)
        print(results["gpu"] or "PyTorch finds no GPU, so nothing is timed", flush=True)
        for name, result in cases.items():
            result |= _attempt(worker, "values", _check, name)
            error = f", error {result['error']:.1e}" if "error" in result else ""
            print(f"{name}: {result['values']}{error}", flush=True)
            save()
        right = [name for name, result in cases.items() if result["values"] == "right"]
        timed = [name for name in right if CASES[name].is_timed and results["gpu"]]
        for name in timed:
            cases[name] |= _attempt(worker, "timing", _time, name, arguments.profile)
            print(f"{name}: {cases[name]['timing']}", flush=True)
            save()
    for kind in ("rules", "instructions"):
        proved = sorted({each for name in right for each in cases[name][kind]})
        print(f"{kind} that gave right values: {', '.join(proved) or 'none'}")
    return int(len(right) < len(cases) or any("speedup" not in cases[name] for name in timed))


def _attempt(worker: Worker, verdict: str, job: Callable[..., Result], *args: Any) -> Result:
    try:
        return worker.run(job, *args)
    except OutOfTimeError:
        return {verdict: "not run: out of time"}
    except JobError as error:
        return {verdict: f"FAILED: {error}"}


def _describe_gpu() -> Result:
    return {"gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None}


@functools.cache  # from the check to the race
def _loaded(name: str) -> tuple[Model, Work]:
    work = CASES[name].load()
    return packed.model_in(packed.FOLDER / name, work[0]), work


@torch.no_grad()
def _check(name: str) -> Result:
    model, (module, args) = _loaded(name)
    precision = CASES[name].precision
    error, limit = values.error_and_limit(model, (module, args), module(*args), precision)
    notes = packed.notes_in(packed.FOLDER / name)
    verdict = {"values": "right" if error <= limit else "WRONG", "error": error, "limit": limit}
    return verdict | {kind: notes[kind] for kind in ("rules", "instructions")}


@torch.no_grad()
def _time(name: str, profiles: bool) -> Result:
    case = CASES[name]
    model, work = _loaded(name)
    milliseconds = racing.race(model, work, case)
    speedup = racing.speedup(milliseconds)
    text = f"{milliseconds[racing.OURS]:.3f} ms, {speedup:.2f}x PyTorch's speed"
    text += f" (aim {case.aim}x)" if case.aim else ""
    result = {"timing": text, "milliseconds": milliseconds, "speedup": speedup, "aim": case.aim}
    if profiles:
        result["profile"] = str(model.profile(*tree_map(torch.Tensor.cuda, work[1]))).splitlines()
    return result


if __name__ == "__main__":
    sys.exit(main())
