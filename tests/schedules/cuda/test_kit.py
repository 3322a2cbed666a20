"""The kit for a GPU machine: what it covers, its budget, and a run of it on the emulator."""

import contextlib
import json
import os
import subprocess
import sys
import tarfile
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks.gpu import budget, building, racing, tune
from benchmarks.gpu.cases import CASES
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.write_artifact import Lowered
from schedules import cuda
from schedules.planning.precision_request import MAX_ERRORS
from schedules.records import log_file
from schedules.records.history import History
from schedules.records.record import Status
from tests.schedules.cuda.machines import Emulator


def lowered(case, **changes):
    graph, signature, options = building.graph_of(case, case.load(), Emulator.target)
    return Lowered.of(graph, signature, replace(options, **changes), IrDump(None))


@pytest.mark.parametrize("rule", [*cuda.RULES, "own schedule"])
def test_each_rule_has_a_case_that_reaches_it(rule):
    cases = [case for case in CASES.values() if case.rule == rule]
    assert cases, f"give the rule {rule} a case in benchmarks/gpu/small_work.py"
    assert rule in building.rules_of(lowered(cases[0]))


def test_each_precision_has_a_case():
    assert [CASES[f"products_{word}"].precision for word in MAX_ERRORS] == list(MAX_ERRORS)


def test_a_crash_or_a_hang_costs_only_its_job():
    with contextlib.closing(budget.Worker(600, 60)) as worker:
        with pytest.raises(budget.JobError, match="ended with status 3"):
            worker.run(os._exit, 3)
        with pytest.raises(budget.JobError, match="ValueError: invalid literal"):
            worker.run(int, "x")
        assert worker.run(abs, -2) == 2
    with pytest.raises(budget.JobError, match=r"took over 0\.1 s"):
        budget.Worker(600, 0.1).run(time.sleep, 600)
    worker = budget.Worker(budget._MARGIN + 0.1, 600)
    for _ in range(2):  # one that is cut off, and one that never starts
        with pytest.raises(budget.OutOfTimeError):
            worker.run(time.sleep, 600)


def test_a_variant_must_win_twice():
    times = iter([dict(a=(1, 2), b=(1, 2), c=(2, 2)), dict(a=(1, 2), b=(2, 2))])
    lines = tune.judged({key: {"name": key} for key in "abc"}, lambda _: next(times))
    verdicts = {line["name"]: line["status"] for line in lines}
    assert verdicts == dict(a="confirmed", b="rejected", c="trial")


def test_pytorch_is_taken_at_its_best_at_our_precision():
    milliseconds = {racing.OURS: 2, "PyTorch": 8, "PyTorch, as a graph": 6, racing.WITH_TF32: 1}
    assert racing.speedup(milliseconds) == 3


def test_the_packed_kit_checks_values_and_tunes(tmp_path):
    emulator, archive = Emulator(tmp_path, is_sanitized=False), tmp_path / "kit.tar.gz"
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    names = ["demo", "rule_greedy", "own_operator", "own_schedule"]
    pack = [sys.executable, "-m", "benchmarks.gpu.pack", *names, "--python", python, "-o", archive]
    pack += ["--tune", "rule_product", "--variants", "2"]
    with emulator.compiling():
        subprocess.run(pack, cwd=Path(__file__).parents[3], check=True, timeout=300)
    with tarfile.open(archive) as kit:
        assert not any("compiler" in name for name in kit.getnames())
        kit.extractall(tmp_path, filter="data")
    # PyTorch needs the real libcudart to load, and must not take the emulator for a GPU.
    hidden = dict(CUDA_VISIBLE_DEVICES="", PYTORCH_NVML_BASED_CUDA_CHECK="1", PYTHONPATH="")
    hidden |= dict(LD_LIBRARY_PATH="") if torch.version.cuda else {}
    folder, environment = tmp_path / "kit", emulator.environment | hidden
    for tool in ("check", "tune"):
        command = [sys.executable, "-m", f"benchmarks.gpu.{tool}"]
        subprocess.run(command, cwd=folder, env=environment, check=True, timeout=300)
    results = json.loads((folder / "results.json").read_text())["cases"]
    assert {name: results[name]["values"] for name in names} == dict.fromkeys(names, "right")

    log = folder / "tuning.jsonl"
    trials = [record for record in log_file.read(log) if record.is_trial]
    assert len(trials) == 2 and trials[0].knobs != trials[1].knobs
    # Whichever won here by chance, a build must take a record of this form.
    won = replace(trials[0], status=Status.CONFIRMED, seconds=1.0, default_seconds=2.0)
    log.write_text(won.to_json() + "\n")
    ((_, call),) = lowered(CASES["rule_product"], history=History.of(log)).main.calls
    assert call.plan.is_tuned and call.plan.knobs == won.knobs
