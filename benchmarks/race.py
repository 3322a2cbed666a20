"""One case on every engine, interleaved, so that a busy spell slows them all alike."""

import multiprocessing
import statistics
import tempfile
import textwrap
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch.utils import _pytree as pytree

import relay_frontend as relay
from relay_frontend.pytorch.verify.compare import LIMIT, relative_error
from relay_frontend.pytorch.verify.detections import LEAST_SHARE, share_found

from . import engines
from .cases import Case

_ROUNDS = 5
_PAUSE_SECONDS = 0.25  # for the last engine's idle threads to stop spinning


def race(case: Case, threads: int, options: dict[str, Any], others: Sequence[str] = ()) -> bool:
    """Print each engine's time and error. Nothing is timed unless our output is right."""
    with torch.no_grad():
        expected = case.module(*case.args)
    inputs = list(pytree.tree_map(torch.Tensor.numpy, case.args))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _save_models(case, folder, options)
        if engines.DYNAMIC in others:
            shapes = pytree.tree_map(_free_axes, case.args)
            model = relay.compile(case.module, case.args, dynamic_shapes=shapes, **options)
            model.save(folder / "dynamic.tvm")
        spawn = multiprocessing.get_context("spawn")
        workers = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn))
            for name in (case.engine, *case.peers, *others)
        }
        outputs = {
            name: worker.submit(engines.start, name, folder, inputs, threads)
            for name, worker in workers.items()
        }
        for name, output in outputs.items():
            if name != case.engine and (failure := output.exception()):
                print(f"  {name} cannot run it: {textwrap.shorten(str(failure), 200)}")
                del workers[name]
        errors = {name: _error(outputs[name].result(), expected) for name in workers}
        if errors[case.engine] > (1 - LEAST_SHARE if _detects(expected) else LIMIT):
            print(f"  WRONG: the error is {errors[case.engine]:.1e}")
            return False
        rounds: dict[str, list[float]] = {name: [] for name in workers}
        for _ in range(_ROUNDS):
            for name, worker in workers.items():
                time.sleep(_PAUSE_SECONDS)
                rounds[name].append(worker.submit(engines.time_round).result())
        peaks = {name: w.submit(engines.peak_megabytes).result() for name, w in workers.items()}
    _print_results(case, rounds, errors, peaks)
    return True


def _error(outputs: list[Any], expected: Any) -> float:
    """As a share of the output's scale or, for a detector, of its detections."""
    leaves, tree = pytree.tree_flatten(expected)
    if _detects(expected):
        return 1 - min(map(share_found, pytree.tree_unflatten(outputs, tree), expected))
    return max(map(relative_error, outputs, leaves))


def _free_axes(tensor: torch.Tensor) -> dict[int, Any]:
    """All but the channels of an image or a batch of them."""
    channels = tensor.dim() - 3
    return {axis: torch.export.Dim.DYNAMIC for axis in range(tensor.dim()) if axis != channels}


def _save_models(case: Case, folder: Path, options: dict[str, Any]) -> None:
    if case.engine == "topi-ext":
        start = time.perf_counter()
        relay.compile(case.module, case.args, **options).save(folder / "model.tvm")
        print(f"  compiled in {time.perf_counter() - start:.0f} s")
    torch.save(case.module, folder / "model.pt")
    if "OpenVINO" not in case.peers:
        return
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no operator for it
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(case.module, case.args, folder / "model.onnx", dynamo=False)


def _print_results(
    case: Case, rounds: dict[str, list[float]], errors: dict[str, float], peaks: dict[str, float]
) -> None:
    times = {name: statistics.median(seconds) for name, seconds in rounds.items()}
    ours = times[case.engine]
    rows = [
        [name, median * 1e3, min(rounds[name]) * 1e3, median / ours, errors[name], peaks[name]]
        for name, median in times.items()
    ]
    heading = ["engine", "median ms", "best ms", "our speed", "error", "peak MB"]
    formats = ["", ".3f", ".3f", ".2f", ".1e", ".0f"]
    print(textwrap.indent(tabulate(rows, heading, "plain", floatfmt=formats), "  "))
    baseline = case.baseline or min(times.keys() & case.peers, key=times.__getitem__, default=None)
    if baseline is None:  # no peer could run it
        return
    target = "" if case.target is None else f" (target {case.target:g}x)"
    print(f"  {times[baseline] / ours:.2f}x the speed of {baseline}{target}")


def _detects(result: Any) -> bool:
    return isinstance(result, list) and all(isinstance(image, dict) for image in result)
