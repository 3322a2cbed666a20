"""An option at its default is no part of a key, and logs that spell it out still apply."""

import inspect
import json
from pathlib import Path

import pytest
import torch
from torch import nn
from tvm import relax, te

import relay_frontend as relay
from relay_frontend import autotvm, cli
from relay_frontend.op import registry
from schedules.planning.workload import Operand, Step, Workload
from schedules.records import log_file
from schedules.records.history import History
from schedules.records.record import Status
from schedules.targets import parse_target
from schedules.tuning.job import Budget, Job
from tests.helpers import assert_close


def scale(x, factor=2.0):
    return te.compute(x.shape, lambda *at: x(*at) * factor)


def scale_and_shift(x, factor=2.0, shift=0.0):
    return te.compute(x.shape, lambda *at: x(*at) * factor + shift)


def task_of(compute, **options):
    operator = relay.register_op("growing", compute)
    x, builder = relax.Var("x", relax.TensorType((64, 64), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(operator(x, **options)))
    (task,) = autotvm.task.extract_from_program(builder.get())
    return task


def in_full(task):
    """Its key with every option spelled out, as release 0.1.0 wrote them."""
    fields = json.loads(task.workload.key)
    for (_, _, options), step in zip(fields["steps"], task.workload.steps, strict=True):
        options.update(step.options)
    return task.key._replace(workload=json.dumps(fields, sort_keys=True))


def found(log, task):
    return History.of(log).find(task.workload, task.target)


@pytest.mark.parametrize("spell", [in_full, lambda task: task.key])
@pytest.mark.parametrize("options", [{}, {"factor": 3.0}])
def test_a_new_option_orphans_no_record(log, record, spell, options):
    before = task_of(scale, **options)
    stored = record(before, {"vectors.vectors": 1}, key=spell(before))
    log_file.append(log, [stored])
    assert found(log, before) == stored
    after = task_of(scale_and_shift, **options)
    assert after.key == before.key and found(log, after) == stored
    assert found(log, task_of(scale_and_shift, **options, shift=1.0)) is None
    assert found(log, task_of(scale_and_shift, factor=4.0)) is None


def test_equal_values_of_other_types_are_not_the_default():
    def key(value):
        step = Step("any", (0,), {"option": value}, lambda x, option=(1, 0.0): x)
        return Workload((Operand((4,), "float32"),), (step,)).key

    others = [(True, 0.0), (1.0, 0.0), (1, 0), (1, -0.0), (1, False), (1, "0.0"), (1,), None]
    assert "option" not in key((1, 0.0))
    assert len({key(value) for value in [(1, 0.0), *others]}) == 1 + len(others)


def test_kernels_differ_by_which_optional_tensor_they_have():
    class Norms(nn.Module):
        def forward(self, x, y):
            norm = nn.functional.layer_norm
            return norm(x, (8,), weight=y), norm(x, (8,), bias=y)

    args = torch.randn(4, 8), torch.randn(8)
    assert_close(relay.compile(Norms(), args)(*args), Norms()(*args))


def test_a_later_verdict_counts_under_either_spelling(log, record):
    task = task_of(scale)
    assert in_full(task) != task.key
    for first, second in [(in_full(task), task.key), (task.key, in_full(task))]:
        log.write_text("")
        log_file.append(log, [record(task, {"a": 1}, key=first)])
        log_file.append(log, [record(task, {"a": 1}, Status.REJECTED, key=second, time=1.8e9)])
        assert found(log, task) is None
        assert cli.main(["log", str(log), "--best", "-o", str(log)]) == 0
        assert found(log, task) is None


def test_cutting_a_log_down_keeps_what_wins_once_another_spelling_rejects_the_best(log, record):
    task = task_of(scale)
    best = record(task, {"a": 1}, key=in_full(task), seconds=5e-5)
    second = record(task, {"a": 2}, key=in_full(task))
    outdated = record(task, {"a": 1}, time=1.75e9)
    rejection = record(task, {"a": 1}, Status.REJECTED, time=1.8e9)
    log_file.append(log, [record(task, {"a": 3}, Status.TRIAL), best, second, outdated, rejection])
    before = found(log, task)
    assert cli.main(["log", str(log), "--best", "-o", str(log)]) == 0
    assert log_file.read(log) == [best, second, rejection]
    assert found(log, task) == before is not None


def test_a_job_resumes_a_log_in_its_spelling(log, record):
    before = task_of(scale)
    trial = record(before, before.default.knobs, Status.TRIAL, key=in_full(before), seconds=2e-4)
    log_file.append(log, [trial])
    job = Job([task_of(scale_and_shift)], log, Budget(1, 60), None, lambda _: None)
    assert job.trials == 1
    job.confirm(job.searches[0])
    assert [(r.key, r.status) for r in log_file.read(log)[1:]] == [(trial.key, Status.CONFIRMED)]


def test_every_released_record_still_matches_its_operators():
    computes = {operator.name: operator.compute for operator in registry._OPERATORS.values()}

    def step(name, inputs, options):
        """As the graph makes it today: with any option that the operator has gained."""
        parameters = inspect.signature(computes[name]).parameters.values()
        gained = [p for p in parameters if p.name not in options][len(inputs) :]
        defaults = {p.name: p.default for p in gained if p.default is not p.empty}
        return Step(name, tuple(inputs), defaults | options, computes[name])

    history = History.of(Path(__file__).with_name("first_release.jsonl"))
    stored = {key: json.loads(key.workload) for key in history.best}
    of_graphs = {key: fields for key, fields in stored.items() if "steps" in fields}
    assert len(of_graphs) > 100
    for key, fields in of_graphs.items():
        operands = [Operand(shape, t, use == "weight") for t, shape, use in fields["operands"]]
        workload = Workload(tuple(operands), tuple(step(*each) for each in fields["steps"]))
        target = parse_target(f"{key.target} -num-cores={key.threads}")
        assert history.find(workload, target, key.winograd) == history.best[key]
