"""Schedules and knobs of a user's own: built, named in errors, tuned and applied."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch
from tvm import te

import relay_frontend as relay
from examples import correlation
from relay_frontend import autotvm
from schedules.kernel.knobs import Knobs
from schedules.planning.own_declaration import OwnDeclaration
from schedules.planning.own_schedules import ScheduledDeclaration
from schedules.records import log_file
from schedules.records.record import Status
from schedules.targets import parse_target
from tests.helpers import assert_close, assert_matches_torch, kernels_of
from tests.own import built, module_of
from tests.schedules.cuda.kernels import assert_on_gpu
from tests.shipping import stored

FIRST_RELEASE = stored.FOLDERS[0] / "tuning.jsonl"
X = torch.randn(6, 70)
SCHEDULES = {"llvm": correlation.on_cpu, "cuda": correlation.on_gpu}


def positive_sums(x, scale=1.0):
    k = te.reduce_axis((0, x.shape[1]), "k")
    return te.compute(x.shape[:1], lambda i: te.sum(x[i, k] * scale, k, where=x[i, k] > 0), "total")


def by_rows(schedule, knobs):
    row, term = schedule.get_loops(schedule.get_sblock("total"))
    schedule.parallel(row)
    schedule.unroll(schedule.split(term, [None, knobs.choose("steps", 2, (1, 2, 8))])[1])


def across_threads(schedule, knobs):
    row, term = schedule.get_loops(schedule.get_sblock("total"))
    schedule.bind(row, "blockIdx.x")
    schedule.bind(schedule.split(term, [None, 64])[1], "threadIdx.x")


def through_shared_memory(schedule, knobs):
    block = schedule.get_sblock("total")
    blocks, threads = schedule.split(schedule.get_loops(block)[0], [None, 4])
    schedule.bind(blocks, "blockIdx.x")
    schedule.bind(threads, "threadIdx.x")
    schedule.compute_at(staged := schedule.cache_read(block, 0, "shared"), blocks)
    schedule.bind(schedule.split(schedule.get_loops(staged)[-1], [None, 4])[1], "threadIdx.x")


@pytest.fixture
def scheduled_correlation():
    yield correlation.register(SCHEDULES)
    correlation.register()


def test_it_is_a_kernel_of_its_own_whose_code_can_be_read(scheduled_correlation, tmp_path):
    flow, frames = correlation.Flow(8, 1).eval(), torch.randn(2, 1, 3, 16, 88)
    model = assert_matches_torch(flow, *frames, dump_ir=tmp_path)
    assert "custom.correlation" in kernels_of(model)
    (assembly,) = tmp_path.glob("*correlation.s")
    assert assembly.stem in assembly.read_text()


def test_symbolic_sizes_and_a_condition_on_the_terms():
    model = built(positive_sums, X, shapes=[("n", "m")], schedules={"llvm": by_rows})
    for x in (X, X[:1, :3], X[:0], X[:, :0]):
        assert_close(model(x), x.relu().sum(1))


@pytest.mark.parametrize("name", ["correlation", "reduction", "shuffles"])
def test_on_a_gpu(name, gpu):
    compute, schedule, reference, args = {
        "correlation": (
            lambda a, b: correlation.compute(a, b, 1),
            correlation.on_gpu,
            lambda a, b: correlation.correlation(a, b, 1),
            torch.randn(2, 1, 5, 6, 7),
        ),
        "reduction": (positive_sums, through_shared_memory, lambda x: x.relu().sum(1), [X]),
        "shuffles": (positive_sums, across_threads, lambda x: x.relu().sum(1), [X]),
    }[name]
    own = OwnDeclaration(name, compute, {"cuda": schedule})
    declare = ScheduledDeclaration(own, parse_target(gpu.target), Knobs())
    assert_on_gpu(gpu, lambda *inputs: declare(*inputs)[0], reference, *args)


def test_a_target_with_no_schedule_takes_ours():
    operator = relay.register_op("positive_sums", positive_sums, schedules={"cuda": across_threads})
    tasks = (autotvm.task.extract_from_program(module_of(operator, X), t) for t in ("llvm", "cuda"))
    assert [task.default.rules for (task,) in tasks] == [("serial",), ("own schedule",)]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_sum_across_threads_builds_and_its_source_can_be_read(tmp_path):
    built(positive_sums, X, schedules={"cuda": across_threads}, target="cuda", dump_ir=tmp_path)
    (source,) = tmp_path.glob("*.cu")
    assert "__shfl_down_sync" in source.read_text()


def raising(schedule, knobs):
    knobs.choose("width", 4, (4, 8))
    schedule.get_sblock("missing")


@pytest.mark.parametrize(
    ("target", "schedule", "cause"),
    [
        ("llvm", raising, r"\{'width': 4\}.*missing"),
        ("llvm", across_threads, r"\{\}"),
        ("cuda", by_rows, r"\{'steps': 2\}"),
        ("llvm", lambda _, knobs: knobs.choose("share", 0.5, (1, 2)), ".*whole numbers"),
    ],
)
def test_a_failure_names_the_operator_the_target_and_the_knobs(target, schedule, cause):
    with pytest.raises(
        ValueError, match=f"of positive_sums for {target} failed with the knobs {cause}"
    ):
        built(positive_sums, X, schedules={target: schedule}, target=target)


def test_a_scheduled_operator_is_checked_as_it_runs():
    def pick(table, picks):
        return te.compute(picks.shape, lambda i: table[picks[i]], "picked")

    model = built(pick, X[0], torch.tensor([1, 2]), schedules={"llvm": lambda *_: None})
    assert_close(model(X[0], torch.tensor([69, 2])), X[0, [69, 2]])
    with pytest.raises(ValueError, match="'table' out of bounds, at the index 70"):
        model(X[0], torch.tensor([1, 70]))


def test_knobs_are_tuned_on_the_example_and_checked_against_the_formula(tmp_path):
    def sometimes_wrong(schedule, knobs):
        by_rows(schedule, Knobs())
        if knobs.choose("way", "right", ("right", "wrong")) == "wrong":
            schedule.decompose_reduction(
                block := schedule.get_sblock("total"), schedule.get_loops(block)[1]
            )
            schedule.unsafe_set_dtype(
                schedule.cache_read(schedule.get_sblock("total_update"), 1, "global"), 0, "int32"
            )

    log = tmp_path / "log.jsonl"
    operator = relay.register_op("sums", positive_sums, schedules={"llvm": sometimes_wrong})
    mod = module_of(operator, X, shapes=[("n", 70)])
    (task,) = autotvm.task.extract_from_program(mod, example_args=(X,))
    np.testing.assert_array_equal(task.examples[0], X)
    assert list(task.sizes.values()) == [6]
    table = str(autotvm.tune(task, 2, log, verbose=False))
    assert "own schedule" in table and "way=right" in table
    trials = {r.knobs["own.way"]: r for r in log_file.read(log) if r.is_trial}
    assert trials["right"].status is Status.TRIAL and "wrong values" in trials["wrong"].error
    assert_close(relay.build(mod, tuning_records=log)(X), X.relu().sum(1))

    edited = relay.register_op("sums", lambda x, scale=1.0: positive_sums(x, 2 * scale))
    with pytest.warns(UserWarning, match="0 of 1 kernels matched"):
        relay.build(module_of(edited, X, shapes=[("n", 70)]), tuning_records=log)


def test_an_edited_formula_has_another_key_and_released_records_are_counted(tmp_path):
    def key(factor):
        def scaled(x):
            return te.compute(x.shape, lambda i, j: x[i, j] * factor)

        mod = module_of(relay.register_op("scaled", scaled), X)
        return autotvm.task.extract_from_program(mod)[0].key, mod

    assert key(2.0)[0] == key(2.0)[0] != key(3.0)[0]
    own, mod = key(2.0)
    workload = json.loads(own.workload)
    workload["steps"][0][2].clear()
    released = own._replace(workload=json.dumps(workload, sort_keys=True))
    (first, *_) = log_file.read(FIRST_RELEASE)
    record = dataclasses.replace(first, key=released, status=Status.CONFIRMED, seconds=1e-9)
    log_file.append(tmp_path / "log.jsonl", [record])
    with pytest.warns(UserWarning, match="1 of the records were not applied"):
        relay.build(mod, tuning_records=tmp_path / "log.jsonl")
