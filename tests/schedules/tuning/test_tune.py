"""Real jobs: workers that die, jobs that are killed, and servers that vanish."""

import contextlib
import dataclasses
import logging
import socket
import subprocess
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import tvm
from torch import nn
from torchvision.ops import roi_align
from tvm import rpc, te, tirx
from tvm.rpc.tracker import Tracker

import relay_frontend as relay
import topi_ext
from relay_frontend import autotvm, cli
from schedules.host import threads
from schedules.records import log_file
from schedules.records.record import Status, winner
from schedules.tuning.measuring import stations
from schedules.tuning.measuring.runners import Runners
from schedules.tuning.task import Task
from tests.helpers import assert_close, python_running

LOOPBACK = "127.0.0.1"
BODIES = {
    "crashed": lambda: tirx.call_extern("int32", "abort"),
    "timed out": lambda: tirx.call_extern("int32", "sleep", 1000),
    "wrong values": lambda: 0,
}
JOB = """
import sys
from tvm import te
import topi_ext
from relay_frontend import autotvm
x, weight = te.placeholder((48, 64)), te.placeholder((96, 64))
task = autotvm.task.create([x, weight, topi_ext.linear(x, weight)])
autotvm.tune(task, trials=1000, log_file=sys.argv[1])
"""


@pytest.fixture(scope="module")
def runners():
    with contextlib.closing(Runners(None, timeout=20)) as runners:
        yield runners


@pytest.fixture
def shared_worker(runners, monkeypatch):
    """For jobs that do their worker no harm, since each new one takes seconds to start."""
    lent = types.SimpleNamespace(count=runners.count, submit=runners.submit, close=lambda: None)
    monkeypatch.setattr("schedules.tuning.tune.Runners", lambda *_: lent)


def sabotaged(task, fault_of):
    """The task, with a kernel from `BODIES` wherever `fault_of(knobs)` names one."""

    class Sabotaged(Task):
        def plan(self, knobs):
            plan = super().plan(knobs)
            if fault := fault_of(plan.knobs):
                function = plan.function.with_body(tirx.Evaluate(BODIES[fault]()))
                return dataclasses.replace(plan, function=function)
            return plan

    return Sabotaged(task.workload, task.options)


def trials_in(log):
    return [record for record in log_file.read(log) if record.is_trial] if log.exists() else []


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


class Regions(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 16, 3, padding=1)

    def forward(self, x, rois):
        return roi_align(self.conv(x), rois, 2, spatial_scale=0.5)


def regions():
    return Regions().eval(), (torch.randn(2, 16, 12, 12), torch.tensor([[1.0, 2, 2, 9, 9]] * 3))


@pytest.mark.usefixtures("shared_worker")
def test_a_model_with_symbolic_sizes_is_tuned_and_built(log, tmp_path, caplog, capsys):
    module, args = regions()
    dims = ({0: torch.export.Dim("batch")}, {0: torch.export.Dim("boxes")})
    with tvm.transform.PassContext(opt_level=3):
        program = torch.export.export(module, args, dynamic_shapes=dims)
        mod, params = relay.frontend.from_pytorch(program)
        tasks = autotvm.task.extract_from_program(mod, target="llvm", params=params)
        # So many calls that the convolution gets the trials, however noisy the timings are.
        tasks = [
            dataclasses.replace(task, calls=10**9) if "conv" in repr(task) else task
            for task in tasks
        ]
        report = autotvm.tune(tasks, trials=6, log_file=log, plot=tmp_path / "plot.svg")
        with autotvm.apply_history_best(log), caplog.at_level(logging.INFO, "topi_ext"):
            model = relay.build(mod, target="llvm", params=params)
    trials = trials_in(log)
    assert [record.error for record in trials] == [None] * 6
    assert {r.knobs.get("algorithm") for r in trials} >= {"im2col", "winograd2", "winograd4"}
    assert f"{len(tasks)} of {len(tasks)} kernels matched" in caplog.text
    assert 0 < report.after <= report.before and "roi_align" in capsys.readouterr().out
    assert "<svg" in (tmp_path / "plot.svg").read_text()
    assert_close(model(*args), module(*args).detach())


@pytest.mark.filterwarnings("default")
@pytest.mark.usefixtures("shared_worker")
def test_the_command_line_tunes_for_some_minutes_and_compiles(log, tmp_path, capsys):
    model = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(nn.Linear(32, 32), (torch.randn(8, 32),)), model)
    assert cli.main(["tune", str(model), "--minutes", "0.01", "-o", str(log)]) == 0
    assert cli.main(["verify", str(model), "--tuning-records", str(log)]) == 0
    options = ["--tuning-records", str(log), "-o", str(tmp_path / "model.tvm")]
    assert cli.main(["compile", str(model), *options]) == 0
    assert capsys.readouterr().err.count("1 of 1 kernels matched") == 2


def test_crashes_hangs_and_wrong_values_cost_only_their_trials(task, log):
    faults = iter(BODIES)
    chosen = {str(task.default.knobs): None}

    def fault_of(knobs):
        return (
            chosen[str(knobs)]
            if str(knobs) in chosen
            else chosen.setdefault(str(knobs), next(faults, None))
        )

    autotvm.tune(sabotaged(task, fault_of), trials=5, log_file=log, timeout=5)
    trials = trials_in(log)
    causes = [r.error and next(cause for cause in BODIES if cause in r.error) for r in trials]
    assert causes == [None, *BODIES, None]
    assert not chosen.get(str(winner(log_file.read(log)).knobs))


def test_a_job_whose_trials_all_fail_stops_with_the_first_cause(task, log):
    with pytest.raises(RuntimeError, match=r"all 2 trials failed; the first was .*crashed: Abort"):
        autotvm.tune(sabotaged(task, lambda _: "crashed"), trials=1000, log_file=log)


@pytest.mark.usefixtures("shared_worker")
def test_jobs_share_a_log_and_resume_after_a_kill(log):
    x, weight = te.placeholder((48, 64)), te.placeholder((96, 64))
    task = autotvm.task.create([x, weight, topi_ext.linear(x, weight)])
    command = [*python_running(JOB, without=["torch", "sklearn"]), log]  # both are slow to import
    jobs = [subprocess.Popen(command, cwd=Path(__file__).parents[3]) for _ in range(2)]

    def both_have_written():
        trials = trials_in(log)
        return len(trials) >= 4 and sum(r.knobs == task.default.knobs for r in trials) == 2

    try:
        wait_until(lambda: both_have_written() or len(trials_in(log)) >= 12)
    finally:
        for job in jobs:
            job.kill()
            job.wait()
    before = trials_in(log)
    assert winner(log_file.read(log)) is None
    autotvm.tune(task, trials=len(before) + 2, log_file=log)
    *kept, first, second = trials_in(log)
    assert kept == before
    assert not any(record.knobs in (first.knobs, second.knobs) for record in before)
    assert winner(log_file.read(log)) is not None


def test_two_servers_are_used_and_one_may_be_killed(task, log, monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", str(threads.default_count()))
    tracker = Tracker(LOOPBACK, port=19190, port_end=19290, silent=True)
    where = {"key": "cpu", "tracker_addr": (LOOPBACK, tracker.port), "silent": True}
    with ThreadPoolExecutor() as pool:
        servers = list(
            pool.map(lambda port: rpc.Server(LOOPBACK, port, port + 99, **where), (19300, 19400))
        )
        try:
            client = rpc.connect_tracker(LOOPBACK, tracker.port)
            wait_until(lambda: len(client.summary()["server_info"]) == 2)
            address = f"{LOOPBACK}:{tracker.port}"
            with pytest.raises(ConnectionError, match=r"no server with the key 'gpu'.*\['cpu'\]"):
                autotvm.tune(task, 1, log, rpc_tracker=address, rpc_key="gpu")
            remote = autotvm.tuner.GridSearchTuner(task)
            runner = autotvm.RPCRunner("cpu", LOOPBACK, tracker.port)
            remote.tune(1, autotvm.measure_option("local", runner))
            assert remote.best_config == task.default.knobs
            # With weights, so that they rotate on the servers too.
            mod, params = relay.frontend.from_pytorch(nn.Linear(512, 512), [("x", (64, 512))])
            tasks = autotvm.task.extract_from_program(mod, params=params)
            job = pool.submit(autotvm.tune, tasks, 14, log, rpc_tracker=address, rpc_key="cpu")
            wait_until(lambda: job.done() or client.summary()["queue_info"]["cpu"]["free"] == 0)
            servers[0].terminate()
            at_the_kill = len(trials_in(log))
            job.result()
        finally:
            for process in [*servers, tracker]:
                process.terminate()
    statuses = [record.status for record in trials_in(log)]
    assert at_the_kill < len(statuses) == 14 and statuses.count(Status.FAILED) <= 1
    assert winner(log_file.read(log)) is not None


@pytest.mark.parametrize(("listens", "cause"), [(False, "refused"), (True, "timed out")])
def test_an_unreachable_tracker_is_named(task, log, monkeypatch, listens, cause):
    monkeypatch.setattr(stations, "PATIENCE", 0.2)
    with socket.socket() as silent:
        silent.bind((LOOPBACK, 0))
        if listens:
            silent.listen()
        address = f"{LOOPBACK}:{silent.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"tracker at {address}: .*{cause}"):
            autotvm.tune(task, 1, log, rpc_tracker=address, rpc_key="cpu")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "give a budget"),
        ({"trials": 0}, "from 1 up, not 0"),
        ({"minutes": float("nan")}, "minutes must be a number above 0"),
        ({"trials": 1, "rpc_key": "cpu"}, "both an RPC tracker and an RPC key"),
        ({"trials": 1, "rpc_key": "cpu", "rpc_tracker": "9190"}, "HOST:PORT, not '9190'"),
        ({"trials": 1, "plot": "plot.doc"}, "cannot draw plot.doc"),
        ({"trials": 1, "log_file": "nowhere/log.jsonl"}, "folder that exists"),
    ],
)
def test_bad_options_are_named(task, log, options, cause):
    with pytest.raises(ValueError, match=cause):
        autotvm.tune(task, **{"log_file": log} | options)


def test_a_file_that_is_no_log_is_left_alone(task, log):
    log.write_text("notes\n")
    with pytest.raises(ValueError, match="not a tuning log"):
        autotvm.tune(task, 1, log)
    assert log.read_text() == "notes\n"
