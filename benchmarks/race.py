"""One case on every engine, interleaved, so that a busy spell slows them all alike."""

import multiprocessing
import statistics
import tempfile
import textwrap
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate
from torch.utils import _pytree as pytree

import relay_frontend as relay
from relay_frontend.pytorch.api import capture_with_progress
from relay_frontend.pytorch.verify.compare import LIMIT, judge, relative_error
from relay_frontend.pytorch.verify.detections import LEAST_SHARE, share_found

from . import engines
from .cases import Case

_ROUNDS = 5
_PAUSE_SECONDS = 0.25  # for the last engine's idle threads to stop spinning
_SPAWN = multiprocessing.get_context("spawn")

Call = tuple[torch.nn.Module, tuple[Any, ...]]
Workers = dict[str, ProcessPoolExecutor]


def race(case: Case, threads: int, options: dict[str, Any], others: Sequence[str] = ()) -> bool:
    """Print each engine's time and error. Nothing is timed unless our output is right."""
    with torch.no_grad():
        expected = case.module(*case.args)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _save_models(case, folder, options, (*case.peers, *others))
        if engines.DYNAMIC in others:
            shapes = pytree.tree_map(_free_axes, case.args)
            model = relay.compile(case.module, case.args, dynamic_shapes=shapes, **options)
            model.save(folder / "dynamic.tvm")
        folders = dict.fromkeys((case.engine, *case.peers, *others), folder)
        with started(folders, case.args, threads, [case.engine]) as (workers, outputs):
            if not is_right(outputs[case.engine], expected, (case.module, case.args)):
                return False
            errors = {name: error_of(outputs[name], expected) for name in workers}
            times = time_in_turns(workers, errors, case.engine)
    baseline = case.baseline or min(times.keys() & case.peers, key=times.__getitem__, default=None)
    if baseline is not None:  # or no peer could run it
        print_lead(times, case.engine, baseline, case.target)
    return True


@contextmanager
def started(
    folders: dict[str, Path],
    args: tuple[Any, ...],
    threads: int,
    ours: Collection[str],
    engine: str | None = None,
) -> Iterator[tuple[Workers, dict[str, list[np.ndarray]]]]:
    """A process for each engine that can run its folder's model, and its flat outputs.

    Each goes by its own name, unless all are the one `engine`.
    """
    inputs = list(pytree.tree_map(torch.Tensor.numpy, args))
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, _SPAWN)) for name in folders}
        outputs = {
            name: worker.submit(engines.start, engine or name, folders[name], inputs, threads)
            for name, worker in workers.items()
        }
        for name, output in outputs.items():
            if name not in ours and (failure := output.exception()):
                report_failure(name, failure)
                del workers[name]
        yield workers, {name: outputs[name].result() for name in workers}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, _SPAWN) as worker:
        return worker.submit(function, *arguments).result()


def report_failure(engine: str, failure: BaseException) -> None:
    print(f"  {engine} cannot run it: {textwrap.shorten(str(failure) or repr(failure), 200)}")


def is_right(outputs: list[np.ndarray], expected: Any, call: Call | None = None) -> bool:
    """Whether a float32 build matches PyTorch. If not, it says so.

    The error guesses how large the terms of each value were. Given the call, values that fail so
    are judged as `relay.verify` does, which measures that: a box's edge is a small difference.
    """
    error = error_of(outputs, expected)
    is_close = error <= (1 - LEAST_SHARE if detects(expected) else LIMIT)
    if not is_close and call:
        module, args = call
        captured = capture_with_progress(module, args, {}, None)
        ours = list(map(torch.as_tensor, outputs))
        is_close = judge(captured, (args, {}), ours, pytree.tree_leaves(expected)).ok
    if not is_close:
        print(f"  WRONG: the error in float32 is {error:.1e}")
    return is_close


def time_in_turns(workers: Workers, errors: dict[str, float], ours: str) -> dict[str, float]:
    """Print a row for each engine, and return their median times."""
    rounds: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(_ROUNDS):
        for name, worker in workers.items():
            time.sleep(_PAUSE_SECONDS)
            rounds[name].append(worker.submit(engines.time_round).result())
    peaks = {name: w.submit(engines.peak_megabytes).result() for name, w in workers.items()}
    times = {name: statistics.median(seconds) for name, seconds in rounds.items()}
    rows = [
        [name, t * 1e3, min(rounds[name]) * 1e3, t / times[ours], errors[name], peaks[name]]
        for name, t in times.items()
    ]
    heading = ["engine", "median ms", "best ms", "our speed", "error", "peak MB"]
    formats = ["", ".3f", ".3f", ".2f", ".1e", ".0f"]
    print(textwrap.indent(tabulate(rows, heading, "plain", floatfmt=formats), "  "))
    return times


def print_lead(times: dict[str, float], ours: str, baseline: str, target: float | None) -> None:
    aim = "" if target is None else f" (target {target:g}x)"
    print(f"  {times[baseline] / times[ours]:.2f}x the speed of {baseline}{aim}")


def error_of(outputs: list[Any], expected: Any) -> float:
    """As a share of the output's scale or, for a detector, of its detections."""
    leaves, tree = pytree.tree_flatten(expected)
    if detects(expected):
        return 1 - min(map(share_found, pytree.tree_unflatten(outputs, tree), expected))
    return max(map(relative_error, outputs, leaves))


def _free_axes(tensor: torch.Tensor) -> dict[int, Any]:
    """All but the channels of an image or a batch of them."""
    channels = tensor.dim() - 3
    return {axis: torch.export.Dim.DYNAMIC for axis in range(tensor.dim()) if axis != channels}


def _save_models(case: Case, folder: Path, options: dict[str, Any], rivals: Sequence[str]) -> None:
    if case.engine == "topi-ext":
        save_ours(case.module, case.args, folder / "model.tvm", options)
    torch.save(case.module, folder / "model.pt")
    if any(name.startswith(("OpenVINO", "ONNX Runtime")) for name in rivals):
        export_onnx(case.module, case.args, folder / "model.onnx")


def save_ours(
    module: torch.nn.Module, args: tuple[Any, ...], path: Path, options: dict[str, Any]
) -> None:
    start = time.perf_counter()
    relay.compile(module, args, **options).save(path)
    precision = options.get("precision", "float32")
    print(f"  compiled in {time.perf_counter() - start:.0f} s, in {precision}")


def export_onnx(module: torch.nn.Module, args: tuple[Any, ...], path: Path) -> None:
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no operator for it
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, args, path, dynamo=False)


def detects(result: Any) -> bool:
    return isinstance(result, list) and all(isinstance(image, dict) for image in result)
