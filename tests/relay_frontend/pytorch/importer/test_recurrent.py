"""Recurrent layers and cells, by every way in from PyTorch."""

import pytest
import sympy
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import relay_frontend as relay
from relay_frontend.pytorch.summary import summarize
from tests.helpers import assert_close, assert_matches_torch, kernels_of

ANY = torch.export.Dim.DYNAMIC
STEPS_AND_BATCH = {0: ANY, 1: ANY}

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


class Calling(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


class Packing(nn.Module):
    def __init__(self, layer, is_sorted=False, keeps_length=False):
        super().__init__()
        self.layer, self.is_sorted, self.keeps_length = layer, is_sorted, keeps_length

    def forward(self, x, lengths):
        packed, last = self.layer(pack_padded_sequence(x, lengths, True, self.is_sorted))
        steps = x.shape[1] if self.keeps_length else None
        return *pad_packed_sequence(packed, True, -2.0, steps), last


def loops_of(model):
    return sum("recurrence" in kernel for kernel in kernels_of(model))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.LSTM(3, 20, 2, bidirectional=True, proj_size=7, batch_first=True), (2, 5, 3)),
        (lambda: nn.GRU(3, 16, bidirectional=True), (400, 3)),
        (lambda: nn.GRU(3, 5, bias=False).double(), (1, 2, 3)),
        (lambda: nn.RNN(3, 1, nonlinearity="relu"), (4, 7, 3)),
    ],
)
def test_a_layer_is_one_loop(make, shape):
    layer = make().eval()
    model = assert_matches_torch(layer, torch.randn(shape).to(layer.weight_hh_l0.dtype))
    assert loops_of(model) == layer.num_layers


def test_any_length_and_batch_from_given_states():
    layer = nn.LSTM(3, 17).eval()

    def inputs(steps, batch):
        return torch.randn(steps, batch, 3), tuple(torch.randn(2, 1, batch, 17).clone())

    shapes = STEPS_AND_BATCH, ({1: ANY}, {1: ANY})
    model = relay.compile(layer, inputs(5, 2), dynamic_shapes=shapes)
    for steps, batch in [(1, 1), (300, 3), (2, 0), (3, 113), *((2, n) for n in range(4, 13))]:
        args = inputs(steps, batch)
        assert_close(model(*args), layer(*args))


def test_a_nan_stays_in_its_sequence_and_an_infinity_saturates():
    x = torch.randn(4, 3, 2)
    x[2, 0, 0], x[1, 1, 1] = torch.nan, torch.inf
    layer = nn.GRU(2, 3, bidirectional=True).eval()
    torch.testing.assert_close(relay.compile(layer, (x,))(x), layer(x), equal_nan=True)


def test_a_decoder_packs_its_weights_once(tmp_path):
    layer = nn.GRU(128, 128).eval()

    def decode(x):
        state = None
        for _ in range(8):
            x, state = layer(x, state)
        return x

    assert_matches_torch(decode, torch.randn(1, 1, 128)).save(tmp_path / "model.tvm")
    weights = sum(weight.nbytes for weight in layer.parameters())
    assert (tmp_path / "model.tvm").stat().st_size < 3 * weights


@pytest.mark.parametrize("route", ["traced", "scripted"])
def test_torchscript_takes_any_length(route):
    module, x = Calling(nn.LSTM(3, 4)).eval(), torch.randn(5, 1, 3)
    script = torch.jit.trace(module, x) if route == "traced" else torch.jit.script(module)
    model = relay.compile(script, (x,), dynamic_shapes=({0: ANY},))
    longer = torch.randn(9, 1, 3)
    assert_close(model(longer), module(longer))


def test_an_exported_program():
    layer, x = nn.RNN(3, 4, batch_first=True).eval(), torch.randn(2, 5, 3)
    model = relay.compile(torch.export.export(layer, (x,)))
    assert_close(model(x), layer(x))
    assert loops_of(model) == 1


def test_autocast_gives_pytorchs_dtypes():
    layer, x = nn.RNN(3, 4).eval(), torch.randn(5, 2, 3)
    narrow = torch.autocast("cpu")(lambda x: layer(x))
    torch.testing.assert_close(relay.compile(narrow, (x,))(x), narrow(x), atol=0.02, rtol=0)


def test_cells_take_any_batch():
    cells = nn.LSTMCell(3, 4), nn.GRUCell(4, 4, bias=False), nn.RNNCell(4, 2, nonlinearity="relu")
    lstm, gru, rnn = cells

    def step(x):
        hidden, cell = lstm(x, lstm(x))
        return rnn(gru(hidden, cell))

    model = relay.compile(step, (torch.randn(2, 3),), dynamic_shapes=({0: ANY},))
    for x in (torch.randn(1, 3), torch.randn(5, 3)):
        assert_close(model(x), step(x))


def test_packed_sequences():
    module = Packing(nn.GRU(3, 4, bidirectional=True), is_sorted=True).eval()
    x = torch.randn(3, 5, 3)
    x[2, 3:] = torch.nan  # padding, which nothing may read
    model = assert_matches_torch(module, x, torch.tensor([4, 2, 1]))
    assert_close(model(x, torch.tensor([5, 5, 3])), module(x, torch.tensor([5, 5, 3])))
    for lengths, culprit in ([6, 2, 1], 6), ([3, 2, 0], 0), ([2, 3, 1], 3):
        with pytest.raises(ValueError, match=f"length {culprit}, but lengths must be from 1 to"):
            model(x, torch.tensor(lengths))


@pytest.mark.parametrize("keeps_length", [False, True])
def test_unsorted_packed_sequences_of_any_size(keeps_length):
    module = Packing(nn.LSTM(3, 4, 2, bidirectional=True), keeps_length=keeps_length).eval()
    example = torch.randn(3, 5, 3), torch.tensor([2, 4, 1])
    model = relay.compile(module, example, dynamic_shapes=(STEPS_AND_BATCH, {0: ANY}))
    for lengths in [1], [3, 6], [7, 1, 7, 2]:
        args = torch.randn(len(lengths), 7, 3), torch.tensor(lengths)
        assert_close(model(*args), module(*args))


def test_a_packed_sequence_from_outside_is_refused():
    layer = nn.LSTM(3, 4).eval()
    data, batch_sizes, *_ = pack_padded_sequence(torch.randn(3, 2, 3), [3, 1])

    def run(data, batch_sizes):
        return layer(PackedSequence(data, batch_sizes))[0].data

    with pytest.raises(ValueError, match="a PackedSequence that the model did not make"):
        relay.compile(run, (data, batch_sizes))


def test_shapes_and_flops_need_no_steps():
    layer, steps = nn.GRU(3, 4, bidirectional=True).eval(), sympy.Symbol("steps")
    assert relay.output_shape_for(layer, (steps, 2, 3)) == ((steps, 2, 8), (2, 2, 4))
    products = 5 * 2 * 2 * 12 * (3 + 4)
    assert summarize(Calling(layer), (torch.randn(5, 2, 3),)).total.flops == 2 * products


def test_the_profile_counts_the_loop():
    x = torch.randn(5, 2, 3)
    profile = relay.compile(nn.LSTM(3, 4, bidirectional=True, proj_size=2).eval(), (x,)).profile(x)
    (loop,) = (row for row in profile.kernels if "recurrence" in row.operator)
    assert loop.flops == 2 * 5 * 2 * 2 * (16 * 2 + 2 * 4)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_weight_may_be_worked_out_at_each_call(norm):
    assert_matches_torch(norm(nn.LSTM(3, 4), "weight_hh_l0").eval(), torch.randn(5, 2, 3))


def test_dropout_in_training_mode_is_refused():
    with pytest.raises(ValueError, match=r"dropout of its gru is in training mode; call \.eval"):
        relay.compile(nn.GRU(3, 4, 2, dropout=0.5), (torch.randn(5, 2, 3),))
