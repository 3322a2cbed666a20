"""`torch.compile` leaves to PyTorch what we cannot compile, and compiles the rest."""

import contextlib
import copy

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.special import airy_ai, i1
from torchvision.ops import ps_roi_align

import relay_frontend as relay
from relay_frontend.pytorch.backend import stage
from relay_frontend.pytorch.nodes import name_of
from tests.topi_ext.gradients.backward_passes import with_gradients


def compiled(function, **keywords):
    return torch.compile(function, backend="topi_ext", fullgraph=True, **keywords)


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


@pytest.fixture
def pieces(monkeypatch):
    """The operators of each graph that was compiled."""
    found, build = [], stage.Variant

    def noting(module, *rest):
        variant = build(module, *rest)
        found.append({name_of(node.target) for node in module.graph.nodes} - {""})
        return variant

    monkeypatch.setattr(stage, "Variant", noting)
    return found


@pytest.fixture
def reports(caplog):
    return lambda: [text for text in caplog.messages if "leaves to PyTorch" in text]


@torch.library.custom_op("fallback::first_in_memory", mutates_args=())
def first_in_memory(x: Tensor) -> Tensor:
    """It counts on the strides that it was traced with, as a C++ extension may."""
    return x * x.as_strided((3,), (1,)).sum()


def _first_in_memory_backward(ctx, grad):
    return first_in_memory(ctx.saved_tensors[0]) * grad


first_in_memory.register_fake(torch.empty_like)
first_in_memory.register_autograd(
    _first_in_memory_backward,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("fallback::double_", mutates_args=["x"])
def double_(x: Tensor) -> None:
    x *= 2


class Airy(nn.Module):
    def forward(self, x):
        return airy_ai(x)


@torch.no_grad()
def test_the_rest_is_compiled_and_the_log_says_once_what_is_not(pieces, reports):
    module = nn.Sequential(nn.Linear(4, 4), Airy(), nn.Tanh(), Airy())
    ours = compiled(module, dynamic=True)
    for rows in (3, 5, 1):
        x = torch.randn(rows, 4)
        assert_same(ours(x), module(x))
        module[0].weight.data += 1
    assert pieces == [{"t", "addmm"}, {"tanh"}] * 2  # TorchDynamo traces one row apart
    (report,) = reports()
    assert "aten.special_airy_ai (in 1 and elsewhere)" in report
    with pytest.raises(relay.UnsupportedOperatorError, match="airy_ai"):
        relay.compile(module, (x,))


def test_the_option_is_true_or_false():
    with pytest.raises(RuntimeError, match="fallback is True or False, not 'no'"):
        compiled(torch.cos, options={"fallback": "no"})(torch.ones(2))


def test_training_through_an_operator_that_reads_strides(pieces):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(2, 4, 1)

        def forward(self, x):
            y = self.conv(x).relu()
            return first_in_memory(y) + first_in_memory(y[:, 1::2].transpose(1, 3)).sum()

    module, x = Network(), torch.randn(2, 2, 3, 4)
    twin = copy.deepcopy(module)
    assert_same(with_gradients(compiled(module), x), with_gradients(twin, x))
    assert_same(module.conv.weight.grad, twin.conv.weight.grad)
    assert {"convolution", "convolution_backward"} <= set().union(*pieces)


def test_only_the_gradient_is_unknown(pieces, reports):
    def function(x):
        return F.interpolate(x, (3, 2), mode="bilinear", antialias=True)

    x = torch.randn(1, 1, 5, 6)
    assert_same(with_gradients(compiled(function), x), with_gradients(function, x))
    assert len(pieces) == 1 and "_upsample_bilinear2d_aa_backward" in reports()[0]


def test_writes_and_several_results(pieces):
    def function(x, total):
        y = x + 1
        double_(y[1])
        total.add_(y).digamma_()
        values, vectors = torch.linalg.eigh(y @ y.T)
        return values, vectors[1:], y, y[0]

    x, totals = torch.rand(3, 3), (torch.ones(3, 3), torch.ones(3, 3))
    got, want = compiled(function)(x, totals[0]), function(x, totals[1])
    assert_same([got[0], got[1].abs(), *got[2:]], [want[0], want[1].abs(), *want[2:]])
    assert_same(*totals)
    assert got[2].data_ptr() == got[3].data_ptr() and "mm" in set().union(*pieces)


def test_pytorchs_own_checks_still_raise():
    def function(x):
        return torch.linalg.cholesky(x - 2)

    with contextlib.suppress(torch.linalg.LinAlgError):
        torch.compile(function, backend="aot_eager")(torch.eye(2))
        pytest.skip("this release of AOTAutograd drops the check itself")
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        compiled(function)(torch.eye(2))


def test_complex_arguments_and_results(pieces, reports):
    def function(z, x):
        return z * x.exp(), z.conj(), z.conj().imag + x

    z, x = torch.randn(3, dtype=torch.complex64), torch.randn(3)
    assert_same(compiled(function)(z, x), function(z, x))
    assert "exp" in pieces[0] and "aten.mul with dtype complex64" in reports()[0]


def test_random_numbers_are_drawn_in_eagers_order():
    def function(x):
        early = torch.rand(4)
        chosen = torch.bernoulli(x.sigmoid())
        return early, chosen, F.dropout(x.T, 0.5), torch.poisson(early), torch.randn(2)

    x, results = torch.randn(5, 4), []
    for each in (compiled(function), function):
        torch.manual_seed(1)
        results.append(each(x))
    assert_same(*results)


def test_sizes_that_pytorch_finds_need_no_new_builds(sizes_from_data, pieces):
    def function(x):
        runs = torch.unique_consecutive(x)
        return runs * 2 + runs.shape[0]

    ours = compiled(function)
    for values in ([1, 1, 2, 2], [1, 2, 3, 3], [4, 4, 4, 4]):
        assert_same(ours(torch.tensor(values)), function(torch.tensor(values)))
    assert len(pieces) == 1


def test_a_converter_that_raises_is_found(pieces, reports):
    def refuse(inputs, dtypes):
        raise ValueError("not today")

    def function(x):
        return i1(x.cos()).exp()

    x = torch.randn(3)
    ours = compiled(function, options={"custom_convert_map": {"aten::special_i1": refuse}})
    assert_same(ours(x), function(x))
    assert pieces == [{"cos"}, {"exp"}] and "aten.special_i1 [not today]" in reports()[0]


def test_a_gradient_that_reads_a_result_which_we_do_not_make(reports):
    def function(x):
        return ps_roi_align(x * 2, torch.tensor([[0.0, 1, 1, 5, 6]]), 2)

    x = torch.randn(1, 8, 7, 7)
    assert_same(with_gradients(compiled(function), x), with_gradients(function, x))
    assert "ps_roi_align with its result 1 in use" in reports()[0]


def test_calibration_needs_every_operator():
    options = {"precision": "int8", "calibration": [torch.ones(2)]}
    with pytest.raises(ValueError, match=r"one graph, but PyTorch must run aten\.special_airy_ai"):
        compiled(airy_ai, options=options)(torch.ones(2))


@pytest.mark.parametrize("first", [0, 2])
@pytest.mark.parametrize("where", [((1, 2), 1), ((12, 2),)], ids=["placed", "beyond"])
def test_as_strided_reads_the_callers_memory(first, where):
    def function(x):
        view = x.as_strided((2, 2), *where)
        return view * 2, view

    ours, memory = compiled(function), torch.arange(40.0).view(10, 4)
    for start in (first, 1, 0):
        x = memory[start : start + 3]
        assert_same(ours(x), function(x))


def test_fourier_layers_are_compiled_for_inference_and_left_for_training(reports):
    def function(x):
        return torch.fft.irfft(torch.fft.rfft(x.sin()) ** 2)

    x = torch.randn(2, 6)
    assert_same(compiled(function)(x), function(x))
    assert not reports()
    assert_same(with_gradients(compiled(function), x), with_gradients(function, x))
