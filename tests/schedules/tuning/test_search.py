"""The search and the job's decisions, on a machine whose timings are a formula."""

import dataclasses
import math
from concurrent.futures import Future

import numpy as np
import pytest
import tvm_ffi
from tvm import te

import topi_ext
from relay_frontend import autotvm
from schedules.records import log_file
from schedules.records.record import winner
from schedules.tuning import job
from schedules.tuning.measuring.inputs import inputs_of


class Formula:
    count = 1

    def __init__(self, seconds):
        self.seconds = seconds

    def submit(self, contest):
        task, challengers, rounds = contest
        plans, future = [task.default, *challengers], Future()
        future.set_result(np.array([[self.seconds(task, p.knobs, rounds)] * rounds for p in plans]))
        return future


@pytest.fixture
def run(log, monkeypatch):
    monkeypatch.setattr(job.Contest, "of", lambda *contest: contest)

    def run(tasks, trials, seconds):
        work = job.Job(tasks, log, job.Budget(trials, math.inf), Formula(seconds), lambda _: None)
        work.search()
        for search in work.searches:
            work.confirm(search)
        return work.searches

    return run


def test_the_cost_model_finds_an_optimum_among_thousands(run, task, log):
    best = {"product.rows": 2, "product.vectors": 1, "product.unroll": 8, "product.tile_block": 4}

    def seconds(_, knobs, __):
        return 1e-3 * (1 + sum(abs(math.log(knobs[n] / best[n])) / 4 for n in best))

    (search,) = run([task], 60, seconds)
    assert math.prod(map(len, task.default.space.values())) > 2000
    assert search.trials[0].knobs == task.default.knobs
    assert winner(log_file.read(log)).knobs.items() >= best.items()


def test_a_lucky_trial_is_not_kept(run, task, log):
    def seconds(task, knobs, rounds):
        is_lucky = knobs != task.default.knobs and rounds < job._FINAL_ROUNDS
        return 5e-4 if is_lucky else 1e-3

    (search,) = run([task], 4, seconds)
    assert search.ranked[0].ratio == 0.5
    assert winner(log_file.read(log)).knobs == {}


def test_a_tiny_space_is_exhausted_and_not_repeated(run):
    x = te.placeholder((64, 64))
    task = autotvm.task.create([x, te.compute(x.shape, lambda i, j: x[i, j] + 1)])
    for _ in range(2):
        (search,) = run([task], 100, lambda *_: 1e-3)
        assert len(search.trials) == math.prod(map(len, task.default.space.values()))
        assert len({str(record.knobs) for record in search.trials}) == len(search.trials)


def test_trials_go_where_the_time_goes(run, task):
    x, weight = te.placeholder((1, 16, 8, 8)), te.placeholder((16, 16, 1, 1))
    busy = dataclasses.replace(
        autotvm.task.create([x, weight, topi_ext.conv2d(x, weight)]), calls=4
    )
    searches = run([task, busy], 15, lambda *_: 1e-3)
    assert [len(search.trials) for search in searches] == [3, 12]


def test_boxes_lie_within_their_images():
    x, rois = te.placeholder((3, 8, 20, 20)), te.placeholder((te.var("count", "int64"), 5))
    args = [x, rois, topi_ext.roi_align(x, rois, 2, spatial_scale=1 / 8)]
    boxes = inputs_of(autotvm.task.create(args))[1].make(np.random.default_rng(0))
    assert boxes.shape == (100, 5) and set(boxes[:, 0]) == {0, 1, 2}
    assert (boxes[:, 3:] > boxes[:, 1:3]).all() and boxes.min() >= 0 and 120 < boxes.max() <= 160
    assert inputs_of(autotvm.task.create(args, sizes={"count": 7}))[1].shape == (7, 5)
    with pytest.raises(ValueError, match=r"'batch': there are \['count'\]"):
        autotvm.task.create(args, sizes={"batch": 7})


def convolution_task(channels):
    x, weight = te.placeholder((1, 12, 12, channels)), te.placeholder((32, channels, 1, 1))
    return autotvm.task.create([x, weight, topi_ext.conv2d(x, weight, layout="NHWC")])


def test_a_kernel_first_tries_what_helped_another(run):
    def seconds(_, knobs, __):
        return 1e-3 / (1 + knobs["product.fetch_rows"])

    first, second = convolution_task(32), convolution_task(48)
    run([first], 30, seconds)
    _, search = run([first, second], 32, seconds)
    assert [trial.knobs["product.fetch_rows"] for trial in search.trials] == [0, 1]


def test_knobs_that_give_the_same_loops_are_timed_once(run):
    task = convolution_task(16)
    (search,) = run([task], 25, lambda *_: 1e-3)
    functions = [task.plan(trial.knobs).function for trial in search.trials]
    assert len(set(map(tvm_ffi.structural_hash, functions))) == 25
