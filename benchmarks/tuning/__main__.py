"""How quick tuning is, and whether it recovers from a bad start: `python -m benchmarks.tuning`."""

import argparse
import dataclasses
import sys
import tempfile
import time
import timeit
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
import torchvision

import relay_frontend as relay
from relay_frontend import autotvm
from relay_frontend.pytorch.verify.compare import LIMIT, relative_error
from schedules.records import log_file
from schedules.records.record import Record, Status, winner
from schedules.tuning.measuring.candidate import Contest
from schedules.tuning.measuring.runners import Runners

_BAD_KNOBS = {
    "product.vectors": 1,
    "product.rows": 1,
    "product.unroll": 1,
    "product.parallel": 0,
    "product.panel_block": 1,
    "product.tile_block": 1,
}
_ROUNDS = 41


def pace(model: str, trials: int, folder: Path) -> None:
    module = torchvision.models.get_model(model).eval()
    log = folder / "pace.jsonl"
    mod, params = relay.frontend.from_pytorch(module, [("x", (1, 3, 224, 224))])
    imported = time.time()
    tasks = autotvm.task.extract_from_program(mod, params=params)
    autotvm.tune(tasks, trials, log, verbose=False)
    first, *rest = (record.time for record in log_file.read(log) if record.is_trial)
    print(f"{model}: first trial {first - imported:.1f} s after the import (target 15 s)")
    print(f"{model}: {60 * len(rest) / (rest[-1] - first):.0f} trials a minute (target 60)")


def recovery(trials: int, folder: Path) -> bool:
    """Winograd is ruled out: a change of algorithm would reset the bad knobs to their defaults."""
    module = torch.nn.Conv2d(128, 128, 3, padding=1).eval()
    image = torch.randn(1, 128, 28, 28)
    mod, params = relay.frontend.from_pytorch(module, [("x", tuple(image.shape))])
    tasks = autotvm.task.extract_from_program(mod, params=params, winograd=False)
    (task,) = (task for task in tasks if "conv2d" in task.workload.name)
    logs = {name: folder / f"{name}.jsonl" for name in ("bad", "from_bad", "from_default")}
    autotvm.tune(
        dataclasses.replace(task, start=_BAD_KNOBS), trials, logs["from_bad"], verbose=False
    )
    autotvm.tune(task, trials, logs["from_default"], verbose=False)

    found, rivals = _fastest(logs["from_bad"]), _fastest(logs["from_default"])
    plans = [task.plan(knobs) for knobs in [_BAD_KNOBS, *(r.knobs for r in found + rivals)]]
    with closing(Runners(None, timeout=20)) as runners:
        rounds = runners.submit(Contest.of(task, plans, _ROUNDS)).result()
    default, bad, *others = np.median(rounds / rounds[0], axis=1)
    best = min(default, *others)
    reached = min(others[: len(found)])
    print(
        f"a convolution, over the best known time: bad knobs {bad / best:.2f}, the default "
        f"{default / best:.2f}, {trials} trials from bad ones {reached / best:.2f} (target 1.05)"
    )

    planted = dataclasses.replace(found[0], status=Status.CONFIRMED, knobs=_BAD_KNOBS)
    log_file.append(logs["bad"], [dataclasses.replace(planted, seconds=planted.default_seconds)])
    is_sound = True
    for name in ("bad", "from_bad"):
        model = relay.build(
            mod, params=params, tuning_records=logs[name], winograd=False, dump_ir=folder / name
        )
        applied = winner(log_file.read(logs[name]))
        (dump,) = (folder / name).glob("*-plan.txt")
        is_used = applied is not None and str(task.plan(applied.knobs).knobs) in dump.read_text()
        is_right = relative_error(model(image), module(image).detach()) <= LIMIT
        seconds = np.median(timeit.repeat(lambda model=model: model(image), number=1, repeat=100))
        print(
            f"the model built with {logs[name].name}: {seconds * 1e3:.2f} ms; "
            f"has the record's knobs: {is_used}; matches PyTorch: {is_right}"
        )
        is_sound &= is_used and is_right
    return is_sound


def _fastest(log: Path) -> list[Record]:
    trials = (record for record in log_file.read(log) if record.status is Status.TRIAL)
    return sorted(trials, key=lambda record: record.ratio)[:3]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--model", default="resnet50", help="from torchvision, for the pace")
    parser.add_argument("--trials", type=int, default=100, help="for each of the three jobs")
    arguments = parser.parse_args()
    if arguments.trials < 2:
        parser.error("a pace needs at least 2 trials")
    with tempfile.TemporaryDirectory() as folder:
        pace(arguments.model, arguments.trials, Path(folder))
        return 0 if recovery(arguments.trials, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
