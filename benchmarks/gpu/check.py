"""In the unpacked kit: `python -m benchmarks.gpu.check`. Checks values, then races PyTorch."""

import argparse
import dataclasses
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from relay_frontend.pytorch.seeding import is_detector
from relay_frontend.pytorch.verify.detections import LEAST_SHARE, share_found
from relay_frontend.runtime import model_file
from relay_frontend.runtime.artifact import Preparation
from relay_frontend.runtime.execution.library import prepared_weights
from relay_frontend.runtime.model import Model

from .cases import CASES

_FOLDER = Path(__file__).parents[2] / "cases"
_LIMIT = 1e-4  # of the output's scale
_ROUNDS = 9
_CALLS = 20


def main() -> int:
    packed = [name for name in CASES if (_FOLDER / name).is_dir()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(packed)}")
    parser.add_argument("--profile", action="store_true", help="also print each kernel's time")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(packed):
        parser.error(f"the kit has no case {', '.join(sorted(unknown))}")
    has_gpu = torch.cuda.is_available()
    print(torch.cuda.get_device_name() if has_gpu else "PyTorch finds no GPU, so nothing is timed")
    with torch.no_grad():
        verdicts = [_check(name, has_gpu, arguments.profile) for name in arguments.cases or packed]
    return 0 if all(verdicts) else 1


def _check(name: str, has_gpu: bool, profiles: bool) -> bool:
    case = CASES[name]
    folder = _FOLDER / name
    module, args = case.load()
    model = _prepared(folder, module)
    want = module(*args)
    on_gpu = tree_map(torch.Tensor.cuda, args) if has_gpu else args
    model(*tree_map(lambda x: x.flip(0), args))  # captures the graph, so that replays must do work
    outputs = model(*args), tree_map(torch.Tensor.cpu, model(*on_gpu))
    if is_detector(module):
        error = 1 - min(share_found(got[0], want[0]) for got in outputs)
        limit = 1 - LEAST_SHARE
    else:
        errors = (e for got in outputs for e in map(_error, tree_leaves(got), tree_leaves(want)))
        error = max(errors)
        limit = _LIMIT
    print(f"{name}: {'right' if error <= limit else 'WRONG'}, error {error:.1e}")
    if has_gpu and case.is_timed and error <= limit:
        module.cuda()
        ours, exact, rounded = _race(lambda: model(*on_gpu), lambda: module(*on_gpu))
        target = f" (target {case.target}x)" if case.target else ""
        print(
            f"  {ours:.3f} ms: {exact / ours:.2f}x PyTorch's speed{target}; "
            f"{rounded / ours:.2f}x with TF32 on"
        )
        if profiles:
            print(model.profile(*on_gpu))
    return error <= limit


def _prepared(folder: Path, module: torch.nn.Module) -> Model:
    state = module.state_dict()
    constants = iter(np.load(folder / "constants.npz").values())
    notes = json.loads((folder / "prepare.json").read_text())
    names = tuple(notes["weights"])
    given = tuple(state[name].numpy() if name in state else next(constants) for name in names)
    library = (folder / "prepare.so").read_bytes()
    weights = prepared_weights(Preparation(library, given, names, tuple(notes["faults"])))
    return Model(dataclasses.replace(model_file.read(folder / "unprepared.tvm"), weights=weights))


def _error(got: torch.Tensor, want: torch.Tensor) -> float:
    """As a share of the output's scale."""
    if got.shape != want.shape:
        return math.inf
    differs = (got != want) & ~(got.isnan() & want.isnan())
    gaps = (got.double() - want.double())[differs].abs()
    scale = want.double().nan_to_num(0, 0, 0)
    return float((gaps.max() / scale.abs().max()).nan_to_num(math.inf)) if len(gaps) else 0.0


def _race(ours: Callable[[], Any], theirs: Callable[[], Any]) -> list[float]:
    """The median milliseconds of ours, and of PyTorch with TF32 off and on, interleaved."""
    torch.backends.cudnn.benchmark = True

    def milliseconds(call: Callable[[], Any], uses_tf32: bool) -> float:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = uses_tf32
        call()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / _CALLS * 1e3

    runners = [(ours, False), (theirs, False), (theirs, True)]
    rounds = [[milliseconds(*runner) for runner in runners] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds)]


if __name__ == "__main__":
    sys.exit(main())
