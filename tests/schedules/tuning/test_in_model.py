"""A kernel's winner is kept only if it wins inside its model, and that gets faster."""

import dataclasses
import time
import types

import numpy as np
import pytest
import torch
from torch import nn

import relay_frontend as relay
from relay_frontend import autotvm
from schedules.records.record import Record, Status, winner
from schedules.tuning.job import Budget, Trials
from schedules.tuning.search import Search


@pytest.fixture(scope="module")
def tasks():
    net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16), nn.Tanh())
    mod, params = relay.frontend.from_pytorch(torch.export.export(net, (torch.randn(24, 16),)))
    return autotvm.task.extract_from_program(mod, params=params)


class Pretence:
    """A model in which the first kernel's rows decide the seconds of both."""

    def __init__(self, tasks, seconds):
        self.calls, self.seconds = [task.key for task in tasks], seconds

    def timer(self, knobs):
        rows = knobs.get(self.calls[0], {}).get("product.rows")
        return lambda: np.array(self.seconds.get(rows, (1.0, 1.0)))


@pytest.mark.parametrize(
    ("seconds", "kept"),
    [
        ({1: (0.9, 1), 2: (0.7, 1)}, {"product.rows": 2}),
        ({1: (1.1, 1), 2: (0.99, 1)}, {}),
        ({1: (0.9, 1.2), 2: (1.1, 1)}, {}),  # it slows its neighbour
    ],
)
def test_the_model_has_the_last_word(tasks, seconds, kept):
    task = dataclasses.replace(tasks[0], model=Pretence(tasks, seconds))
    alone = [({"product.rows": 1}, 0.5), ({"product.rows": 2}, 0.8)]
    records = [
        Record(task.key, "", Status.TRIAL, knobs, ratio, 1, None, time.time(), 0)
        for knobs, ratio in alone
    ]
    search = Search(task, records)
    Trials([search], Budget(2, 1), types.SimpleNamespace(), lambda _: None).confirm_in_models()
    assert winner(search.records).knobs == kept


def test_a_model_is_built_with_the_knobs_and_times_each_call(tasks):
    model = tasks[0].model
    assert model.calls == [task.key for task in tasks]
    seconds = model.timer({tasks[0].key: {"product.rows": 1}})()
    assert seconds.shape == (2,) and (seconds > 0).all()
    with pytest.warns(UserWarning, match="product.rows=99 no longer fits"):
        model.timer({tasks[0].key: {"product.rows": 99}})
