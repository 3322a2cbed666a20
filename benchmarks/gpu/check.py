"""In the unpacked kit: `python -m benchmarks.gpu.check`. Checks values, then races PyTorch."""

import argparse
import dataclasses
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from relay_frontend.runtime import model_file
from relay_frontend.runtime.library import prepared_weights
from relay_frontend.runtime.model import Model

from .cases import CASES

_FOLDER = Path(__file__).parents[2] / "cases"
_LIMIT = 1e-4  # of the output's scale
_TURNS, _CALLS = 15, 20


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
    case, folder = CASES[name], _FOLDER / name
    module, args = case.load()
    state = dict(module.named_buffers()) | module.state_dict()
    notes = json.loads((folder / "prepare.json").read_text())
    weights = prepared_weights(
        (folder / "prepare.so").read_bytes(),
        [state[name].numpy() for name in notes["weights"]],
        notes["faults"],
    )
    model = Model(dataclasses.replace(model_file.read(folder / "unprepared.tvm"), weights=weights))
    want = module(*args)
    on_gpu = [tensor.cuda() for tensor in args] if has_gpu else args
    model(-args[0], *args[1:])  # captures the graph, on other data, so that replays must do work
    outputs = [model(*args), model(*on_gpu).cpu()]
    error = float(((torch.stack(outputs) - want).abs().max() / want.abs().max()).item())
    print(f"{name}: {'right' if error <= _LIMIT else 'WRONG'}, error {error:.1e} of the scale")
    if has_gpu and error <= _LIMIT:
        module.cuda()
        ours, exact, rounded = _race(lambda: model(*on_gpu), lambda: module(*on_gpu))
        target = f" (target {case.target}x)" if case.target else ""
        print(
            f"  {ours:.3f} ms: {exact / ours:.2f}x PyTorch's speed{target}; "
            f"{rounded / ours:.2f}x with TF32 on"
        )
        if profiles:
            print(model.profile(*on_gpu))
    return error <= _LIMIT


def _race(ours: Callable[[], Any], theirs: Callable[[], Any]) -> list[float]:
    """The median milliseconds of ours, and of PyTorch with TF32 off and on, taken in turns."""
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
    turns = [[milliseconds(*runner) for runner in runners] for _ in range(_TURNS)]
    return [statistics.median(times) for times in zip(*turns)]


if __name__ == "__main__":
    sys.exit(main())
