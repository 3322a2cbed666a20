"""Caches that are keyed by a size, and numbers that are read from constant tensors."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.export import Dim

import relay_frontend as relay
from relay_frontend.pytorch.capture.program import capture
from tests.helpers import assert_close, assert_matches_torch

ANY = ({0: Dim("rows", min=1), 1: Dim("columns", min=1)},)


class Ramp(nn.Module):
    """Adds a ramp, which it keeps for as long as `key` of its input is the same."""

    def __init__(self, key):
        super().__init__()
        self.key = key
        self.step = torch.tensor([0.5, 2.0])
        self.seen = None

    def forward(self, x):
        if self.seen != self.key(x):
            self.ramp = torch.arange(x.shape[1]) * x.new_full((x.shape[1],), self.step[1])
            self.seen = self.key(x)
        return x + self.ramp


class Grid(nn.Module):
    def __init__(self):
        super().__init__()
        self.grids = [torch.empty(0)]

    def forward(self, x):
        if self.grids[0].shape[1:] != x.shape[1:]:
            self.grids[0] = torch.arange(x.shape[1])[None]
        return x + self.grids[0]


class Stretching(nn.Module):
    """Not a cache: its scale follows the longest input so far."""

    def __init__(self):
        super().__init__()
        self.longest = 4

    def forward(self, x):
        if x.shape[1] > self.longest:
            self.longest = x.shape[1]
        return x / self.longest


@pytest.mark.parametrize(
    ("make", "called_with"),
    [
        (lambda: Ramp(lambda x: x.shape), (2, 6)),
        (lambda: Ramp(lambda x: x.shape), (3, 5)),
        (lambda: Ramp(lambda x: x.shape[1]), (2, 6)),
        (lambda: Ramp(lambda x: (x.device, [x.shape[1] * x.shape[0], x.shape[1]])), (2, 6)),
        (Grid, (2, 6)),
    ],
    ids=["hit", "missed", "number", "nested", "tensor"],
)
def test_a_filled_cache_ties_no_size(make, called_with):
    module = make()
    module(torch.zeros(called_with))
    before = dict(vars(module))
    model = relay.compile(module, (torch.zeros(2, 6),), dynamic_shapes=ANY)
    assert vars(module).keys() == before.keys()
    assert all(vars(module)[name] is value for name, value in before.items())
    for shape in (called_with, (2, 6), (1, 9)):
        x = torch.randn(shape)
        assert_close(model(x), module(x))


class Learned(nn.Module):
    """It has a table for one size, and makes one up for any other."""

    def __init__(self, table, has_key=True):
        super().__init__()
        self.table = table
        self.columns = 6 if has_key else None

    def forward(self, x):
        columns = x.shape[1]
        if columns != (self.table.shape[0] if self.columns is None else self.columns):
            self.table = torch.ones(columns) if torch.is_tensor(self.table) else 1 / columns
            self.columns = None if self.columns is None else columns
        return x * self.table


@pytest.mark.parametrize(
    "make",
    [
        lambda: Learned(torch.arange(6.0)),
        lambda: Learned(nn.Buffer(torch.arange(6.0))),
        lambda: Learned(torch.arange(6.0), has_key=False),
        lambda: Learned(nn.Buffer(torch.arange(6.0)), has_key=False),
        lambda: Learned(0.3),
    ],
    ids=["attribute", "buffer", "own key", "buffer as own key", "number"],
)
def test_a_table_that_a_miss_would_not_give_keeps_its_guard(make):
    with pytest.raises(ValueError, match="cannot capture the model"):
        capture(make(), (torch.zeros(2, 6),), None, ANY)
    model = relay.compile(make(), (torch.zeros(2, 5),), dynamic_shapes=ANY)
    with pytest.raises(ValueError, match="columns != 6 does not hold"):
        model(torch.ones(2, 6))


def test_a_record_beside_a_cache_ties_no_size():
    module = Ramp(lambda x: x.shape)
    module.register_forward_hook(lambda layer, _, result: setattr(layer, "last", result))
    module(torch.randn(2, 6))
    model = relay.compile(nn.Sequential(module), (torch.zeros(2, 6),), dynamic_shapes=ANY)
    for x in torch.randn(2, 6), torch.randn(1, 9):
        assert_close(model(x), module(x))


def test_a_filled_cache_ties_no_size_of_a_dataclass():
    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor

    ramp = Ramp(lambda x: x.shape)
    example = Batch(torch.zeros(2, 6))
    ramp(example.x)
    model = relay.compile(lambda batch: ramp(batch.x), (example,), dynamic_shapes=(Batch(*ANY),))
    x = torch.randn(1, 9)
    assert_close(model(Batch(x)), ramp(x))


def test_a_size_that_is_more_than_a_key_keeps_its_guard():
    module = Stretching()
    model = assert_matches_torch(module, torch.randn(2, 6), dynamic_shapes=ANY)
    with pytest.raises(ValueError, match="is 3, but must be at least 5"):
        model(torch.randn(2, 3))


def test_a_size_that_the_model_insists_on_is_still_refused():
    module = nn.Identity()
    module.expected = torch.Size([2, 6])
    module.forward = lambda x: x + 1 if x.shape == module.expected else x
    with pytest.raises(ValueError, match="cannot capture the model"):
        capture(module, (torch.zeros(2, 6),), None, ANY)


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize("is_decomposed", [False, True])
def test_an_exported_program_may_read_a_constant_float(is_decomposed):
    module = Ramp(lambda x: x.shape)
    x = torch.randn(2, 6)
    program = torch.export.export(module, (x,))
    program = program.run_decompositions() if is_decomposed else program
    assert_close(relay.compile(program)(x), module(x))


def test_an_exported_program_may_not_read_a_float_of_its_input():
    module = nn.Identity()
    module.forward = lambda x: x.new_full((2,), x[0].item())
    with pytest.raises(relay.UnsupportedOperatorError, match="item of float32"):
        relay.compile(torch.export.export(module, (torch.ones(2),)))


@pytest.mark.parametrize("rows", [1, 2])
def test_assigning_to_a_slice_allows_a_batch_of_one(rows):
    def function(x):
        y = x.clone()
        y[:, 1::2] = y[:, 1::2].sigmoid()
        y[..., 0, None] = x[:, 2:3] * 2
        y[:, 2] = x[:, 3]
        return y

    model = relay.compile(function, (torch.randn(rows, 4),), dynamic_shapes=({0: Dim("rows")},))
    for x in torch.randn(1, 4), torch.randn(3, 4):
        assert_close(model(x), function(x))
