"""AutoTVM's tuners, timed by a formula in place of a machine."""

import io
from concurrent.futures import Future

import numpy as np
import pytest
from torch import nn

import relay_frontend as relay
from relay_frontend import autotvm
from relay_frontend.autotvm import tuner
from schedules.records import log_file
from schedules.records.record import winner
from schedules.tuning import job

LOCAL = autotvm.measure_option("local", "local")


class Formula:
    """Knobs are faster the more of them differ from the default's."""

    count = 1

    def __init__(self, *_):
        pass

    def submit(self, contest):
        task, challengers, rounds = contest
        changes = [len(p.knobs.items() - task.default.knobs.items()) for p in challengers]
        future = Future()
        future.set_result(np.array([[1 / (1 + n)] * rounds for n in [0, *changes]]))
        return future

    def close(self):
        pass


@pytest.fixture
def by_formula(monkeypatch):
    monkeypatch.setattr(job.Contest, "of", lambda *contest: contest)
    monkeypatch.setattr(tuner, "Runners", Formula)


@pytest.fixture(scope="module")
def network():
    layers = nn.Conv2d(16, 16, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(784, 64)
    return relay.frontend.from_pytorch(nn.Sequential(*layers), [("x", (4, 16, 16, 16))])


def tasks_for(network, *names):
    mod, params = network
    return autotvm.task.extract_from_program(mod, params=params, ops=list(map(relay.op.get, names)))


@pytest.fixture(scope="module")
def task(network):
    return tasks_for(network, "nn.dense")[0]


def tried(searcher, count, *callbacks, **options):
    configs = []

    def note(_, inputs, results):
        configs.extend(x.config for x in inputs)

    searcher.tune(count, LOCAL, callbacks=[note, *callbacks], **options)
    return configs


def test_ops_picks_the_kernels_that_hold_them(network):
    found = tasks_for(network, "nn.conv2d", "nn.max_pool2d", "nn.conv3d")
    assert [task.name.split("+")[-1] for task in found] == ["conv2d", "max_pool"]
    with pytest.raises(ValueError, match=r"did you mean 'nn\.conv2d'"):
        relay.op.get("nn.conv_2d")
    with pytest.raises(TypeError, match=r"relay\.op\.get"):
        autotvm.task.extract_from_program(network[0], ops=["nn.conv2d"])


def test_the_space_has_every_algorithm(network):
    (task,) = tasks_for(network, "nn.conv2d")
    space = task.config_space
    assert set(space.space_map["algorithm"]) == set(task.default.space["algorithm"])
    assert space.get(0)["algorithm"] == task.default.knobs["algorithm"]
    assert space.get(0)["algorithm"] != space.get(len(space) - 1)["algorithm"]
    with pytest.raises(IndexError):
        space.get(len(space))


@pytest.mark.parametrize("kind", [tuner.XGBTuner, tuner.RandomTuner, tuner.GridSearchTuner])
def test_each_search_logs_new_trials_and_a_winner(by_formula, task, kind, tmp_path):
    log, searcher = tmp_path / "log", kind(task)
    configs = tried(searcher, 7, autotvm.callback.log_to_file(log))
    assert configs[0] == task.default.knobs and len({str(config) for config in configs}) == 7
    assert winner(log_file.read(log)).knobs == searcher.best_config != configs[0]

    resumed = kind(task)
    resumed.load_history(autotvm.record.load_from_file(log))
    more = tried(resumed, 2)
    assert len(more) == 2 and not any(config in configs for config in more)
    autotvm.record.pick_best(log, log)
    assert [record.knobs for record in log_file.read(log)] == [searcher.best_config]


def test_a_grid_goes_in_order_and_a_random_search_covers_the_same(by_formula, task):
    listed = [task.plan(task.config_space.get(index)).knobs for index in range(2, 7)]
    want = list({str(knobs): knobs for knobs in [task.default.knobs, *listed]}.values())
    assert tried(tuner.GridSearchTuner(task, range_idx=(2, 6)), 99) == want
    drawn = tried(tuner.RandomTuner(task, range_idx=(2, 6)), 99)
    assert sorted(map(str, drawn)) == sorted(map(str, want))


def test_early_stopping(by_formula, task):
    searcher, file = tuner.GridSearchTuner(task), io.StringIO()
    configs = tried(searcher, 99, autotvm.callback.log_to_file(file), early_stopping=2)
    assert len(configs) == searcher.best_iter + 3 == file.getvalue().count('"trial"')


def test_misuse(task):
    for misuse, error, message in [
        (lambda: tuner.XGBTuner([task]), TypeError, "one task"),
        (lambda: tuner.XGBTuner(task, loss_type="l2"), ValueError, "loss_type"),
        (lambda: tuner.RandomTuner(task, (3, 2)), ValueError, "range_idx"),
        (lambda: tuner.RandomTuner(task).tune(-1, LOCAL), ValueError, "n_trial"),
        (lambda: tuner.RandomTuner(task).tune(1, None), TypeError, "measure_option"),
        (lambda: autotvm.LocalBuilder(build_func="ndk"), ValueError, "build_func"),
        (lambda: autotvm.measure_option(autotvm.LocalRunner(), "local"), TypeError, "and then"),
    ]:
        with pytest.raises(error, match=message):
            misuse()
