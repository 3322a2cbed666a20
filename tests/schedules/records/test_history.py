"""Which records a build applies, and what it says about them."""

import dataclasses
import logging
from pathlib import Path

import pytest
import torch
from torch import nn
from tvm import te

import relay_frontend as relay
import schedules
import topi_ext
import tune_logs
from relay_frontend import autotvm
from relay_frontend.runtime.model import runner_of
from schedules.planning import planner
from schedules.planning.computation import Computation
from schedules.planning.options import BuildOptions
from schedules.records import log_file
from schedules.records.history import History
from tests.helpers import assert_close, kernels_of


@pytest.fixture(scope="module")
def network():
    layers = [nn.Conv2d(16, 16, 3, padding=1) for _ in range(4)]
    module = nn.Sequential(*layers).eval()
    return module, *relay.frontend.from_pytorch(module, [("x", (1, 16, 12, 12))])


@pytest.fixture
def repeated(network):
    _, mod, params = network
    return max(autotvm.task.extract_from_program(mod, params=params), key=lambda task: task.calls)


def test_a_model_uses_its_records(network, repeated, record, log, caplog):
    module, mod, params = network
    assert repeated.calls >= 2 and repeated.default.algorithm != "winograd2"
    log_file.append(log, [record(repeated, {"algorithm": "winograd2"})])
    with autotvm.apply_history_best(log), caplog.at_level(logging.INFO, "topi_ext"):
        model = relay.build(mod, params=params)
    assert sum("winograd2" in kernel for kernel in kernels_of(model)) == repeated.calls
    distinct = {kernel.symbol for kernel in runner_of(model).artifact.kernels}
    assert f"1 of {len(distinct)} kernels matched" in caplog.text
    x = torch.randn(1, 16, 12, 12)
    assert_close(model(x), module(x).detach())
    assert not planner.plan(repeated.workload, BuildOptions.of()).is_tuned


@pytest.mark.filterwarnings("error")
def test_forbidding_winograd_beats_a_record(repeated, record, log):
    narrowed = dataclasses.replace(repeated, options=BuildOptions.of(winograd=False))
    log_file.append(log, [record(repeated, {"algorithm": "winograd2"})])
    with autotvm.apply_history_best(log):
        assert (
            planner.plan(repeated.workload, BuildOptions.of(winograd=False)).algorithm == "im2col"
        )
    # What beat only im2col may be slower than the default of an ordinary build.
    log.unlink()
    log_file.append(log, [record(narrowed, {"product.rows": 1})])
    with autotvm.apply_history_best(log):
        assert planner.plan(repeated.workload, BuildOptions.of(winograd=False)).is_tuned
        assert not planner.plan(repeated.workload, BuildOptions.of()).is_tuned


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"target": "llvm -mcpu=another"}, 'are for "llvm -mcpu=another"'),
        ({"threads": 999}, "on 999 threads"),
        ({"workload": '{"operands": []}'}, "other operators"),
    ],
)
def test_a_log_that_matches_nothing_says_why(conv_args, task, record, log, change, reason):
    log_file.append(log, [record(task, {"product.rows": 1}, key=task.key._replace(**change))])
    with pytest.warns(UserWarning, match=f"0 of 1 kernels matched .*{reason}"):
        schedules.build(conv_args, tuning_records=log)


def test_missing_knobs_are_defaults_and_unfit_ones_are_reported(task, record, log):
    log_file.append(log, [record(task, {"product.unroll": 1, "product.rows": 99, "gone": 1})])
    with pytest.warns(UserWarning, match="product.rows=99, gone=1 no longer fits"):
        plan = planner.plan(task.workload, BuildOptions.of("llvm", [log]))
    assert plan.knobs == {**task.default.knobs, "product.unroll": 1}


def test_no_records_beats_an_applied_log(conv_args, task, record, log, caplog):
    log_file.append(log, [record(task, {"product.rows": 1})])
    with autotvm.apply_history_best(log), caplog.at_level(logging.INFO, "topi_ext"):
        tuned, plain = schedules.build(conv_args), schedules.build(conv_args, tuning_records=())
    assert [message[:6] for message in caplog.messages] == ["1 of 1", "0 of 1"]
    assert tuned.module.inspect_source() != plain.module.inspect_source()


def test_te_operators_differ_by_formula_and_not_by_name():
    def key(declare, name="x"):
        x, rois = te.placeholder((1, 4, 8, 8), name=name), te.placeholder((3, 5))
        return Computation([x, rois, declare(x, rois)]).key

    declarations = [
        lambda x, _: te.compute(x.shape, lambda *i: x(*i) + x(*i)),
        lambda x, _: te.compute(x.shape, lambda *i: x(*i) * x(*i)),
        lambda x, _: topi_ext.im2col(x, 3, padding=1),
        lambda x, _: topi_ext.im2col(x, 3, padding=2, dilation=2),
        lambda x, rois: topi_ext.roi_align(x, rois, 2),
        lambda x, rois: topi_ext.roi_align(x, rois, 2, aligned=True),
    ]
    keys = [key(declare) for declare in declarations]
    assert len(set(keys)) == len(keys)
    assert keys == [key(declare, "renamed") for declare in declarations]


@pytest.mark.filterwarnings("error")
def test_shipped_logs_are_sound_small_and_applied():
    paths = sorted(Path(tune_logs.__file__).parent.rglob("*.jsonl"))
    assert sum(path.stat().st_size for path in paths) < 2_000_000
    assert History.of(None).best == History.of(paths).best
    assert all(record.knobs and record.ratio < 1 for record in History.of(None).best.values())


def test_a_warning_counts_the_records_that_no_longer_apply(network, repeated, record, log):
    _, mod, params = network
    kept = record(repeated, {})
    gone = [kept.key.workload.replace("12", str(size)) for size in (13, 14)]
    others = [dataclasses.replace(kept, key=kept.key._replace(workload=text)) for text in gone]
    log_file.append(log, [kept, *others])
    with pytest.warns(UserWarning, match="2 of the 3 records .* fit none of this model's kernels"):
        relay.build(mod, params=params, tuning_records=log)


def test_bad_logs_are_refused(conv_args, log):
    with pytest.raises(FileNotFoundError, match=r"log\.jsonl"):
        schedules.build(conv_args, tuning_records=log)
    with pytest.raises(TypeError, match="path or a list of paths, not 3"):
        schedules.build(conv_args, tuning_records=3)
