"""How closely each engine's narrow classifier follows PyTorch's float32, on photographs."""

import inspect
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from .. import engines, race
from . import errors, peers
from .cache import digest, kept
from .networks import Network


def measure(
    network: Network,
    images: np.ndarray,
    precision: str,
    threads: int,
    cache: Path,
    with_ours: bool,
) -> dict[str, tuple[float, float]]:
    """For each engine, the share of first classes that agree, and the logits' relative error."""
    logits = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx_file = folder / "model.onnx"
        race.export_onnx(network.module, network.args, onnx_file)
        question = digest([onnx_file, images])
        reference = partial(_in_pytorch, network.module, images)
        want = _kept_logits(cache, f"{network.spec} float32", question, reference)
        if with_ours:
            options = network.options(precision)
            race.save_ours(network.module, network.args, folder / "model.tvm", options)
            logits["topi-ext"] = _in_engine("topi-ext", folder, images, threads)
        folders = peers.prepare(network, peers.PEERS[precision], onnx_file, cache)
        for name, prepared in folders.items():
            # A kept folder's name holds its key. Any other holds only the ONNX file.
            origin = "" if prepared == folder else prepared.name
            key = [question, name, origin, inspect.getsource(engines), peers.environment()]
            run = partial(_in_engine, name, prepared, images, threads)
            try:
                logits[name] = _kept_logits(cache, f"{network.spec} {name}", key, run)
            except Exception as failure:
                race.report_failure(name, failure)
    return {name: compare(got, want) for name, got in logits.items()}


def compare(got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    return float(np.mean(got.argmax(1) == want.argmax(1))), errors.relative(got, want)


def table(results: dict[str, tuple[float, float]]) -> str:
    rows = [[name, *figures] for name, figures in results.items()]
    heading = ["engine", "same first class", "logits' error"]
    return tabulate(rows, heading, "plain", floatfmt=["", ".2%", ".2e"])


def _kept_logits(cache: Path, label: str, key: Any, run: Callable[[], np.ndarray]) -> np.ndarray:
    entry = kept(cache, f"{label} logits", key, lambda draft: np.save(draft / "logits.npy", run()))
    return np.load(entry / "logits.npy")


@torch.no_grad()
def _in_pytorch(module: torch.nn.Module, images: np.ndarray) -> np.ndarray:
    return torch.cat([module(x) for x in torch.from_numpy(images).split(1)]).numpy()


def _in_engine(name: str, folder: Path, images: np.ndarray, threads: int) -> np.ndarray:
    return race.in_new_process(engines.answer_each, name, folder, images, threads)
