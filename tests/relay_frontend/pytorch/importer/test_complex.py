"""`torch.fft`, and complex values inside a model."""

import math

import pytest
import torch
from torch import fft, nn
from torch.export import Dim
from torch.nn import functional as F

import relay_frontend as relay
from benchmarks import fourier_networks as networks
from relay_frontend.pytorch.importer.converters.complex_numbers import COMPLEX_CONVERTERS
from tests.helpers import assert_close, assert_matches_torch, kernels_of


def on_pairs(function):
    """With complex arguments and results as `view_as_real` gives them."""

    def run(*pairs):
        results = function(*map(torch.view_as_complex, pairs))
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]

    return run


def assigned(a, b):
    result = torch.zeros_like(a)
    result[:, :2] = b[:, 1:3]
    result[1] *= 2j
    result[2, 3] = 1 - 1j
    result.imag[0] = b.real[0]
    result[:, 3] += a.real[:, 0]
    return [result]


CASES = {
    "whole": lambda a, b: [
        fft.fft(a, 6, 0, "ortho"),
        fft.ifftn(b, (-1, 3), norm="forward"),
        fft.fft2(a.real > 0),
    ],
    "halves": lambda a, b: [
        fft.rfft2(a.real, (4, 5), (1, 0)),
        fft.ihfft(a.imag),
        fft.irfftn(b, (2, 9), norm="ortho"),
        fft.hfft(b.real, dim=0),
    ],
    "shifts": lambda a, b: [
        fft.fftshift(a) * fft.fftfreq(4, 0.5),
        fft.ifftshift(b.real, 0) * fft.rfftfreq(7),
    ],
    "frames": lambda a, b: [
        torch.stft(a.real.flatten(), 6, 2, 3, torch.hann_window(3), return_complex=True),
        torch.stft(b, 2, 1, None, b[0, :2], False, normalized=True),
    ],
    "arithmetic": lambda a, b: [
        torch.add(a * b.conj(), b[0], alpha=2j) / (1 - b),
        (b.real - a[:, :1]) * 0.5j + 2 / a**3,
        a.sqrt() + b.log() + a.sgn() + 2**b,
        torch.polar(a.abs(), b.angle()) * torch.exp(1j * a.real),
    ],
    "windows": lambda a, b: [
        a * torch.hamming_window(4) + torch.hamming_window(4, False, 0.6, 0.3),
        b * torch.blackman_window(3, False)[:, None] + torch.blackman_window(1),
        torch.cat([a.real[0], torch.bartlett_window(5), torch.bartlett_window(4, False)]),
    ],
    "products": lambda a, b: [
        torch.einsum("ij,kj->ik", a, b) + F.linear(a, b, a[:, 0]),
        (a @ b.mH).sum(0) + a.mean(),
    ],
    "movement": lambda a, b: [
        F.pad(torch.cat([a, b.real]), (1, -1), value=2.0).T.reshape(2, -1),
        torch.stack(a.chunk(2, 1), -1).flip(0)[torch.tensor([2, 0])],
        torch.where(a.real > 0, b, 1j) + torch.ones_like(a),
        torch.complex(a.real[0], b.imag[:, :1]) * torch.tensor([1j, 2, 3, -1j]),
    ],
    "types": lambda a, b: [a.cdouble() * b, a.real.cfloat() == a, b.bool(), a.abs().sum() * 1j],
    "assignment": assigned,
}


@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch(name):
    assert_matches_torch(on_pairs(CASES[name]), *torch.randn(2, 3, 4, 2))


def test_corner_values():
    parts = torch.tensor([0.0, -0.0, 1, -2, 1e-25, 3e25, math.inf, math.nan])
    pairs = torch.cartesian_prod(parts, parts)
    finite = torch.cartesian_prod(parts[:6], parts[:6])
    function = on_pairs(lambda z, w: [z.abs(), z.angle(), z.isnan(), (3 + 1j) / w, w.sqrt()])
    got = relay.compile(function, (pairs, finite))(pairs, finite)
    for ours, theirs in zip(got, function(pairs, finite), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=1e-37, equal_nan=True)


def test_functions_far_out_and_near_their_poles():
    parts = torch.tensor([0.0, 1e-6, -0.7, math.pi / 2, 3, -30, 80])
    names = "sin", "cos", "tan", "sinh", "cosh", "tanh", "sigmoid", "rsqrt", "log2", "log10"
    function = on_pairs(lambda z: [getattr(z, name)() for name in names])
    pairs = torch.cartesian_prod(parts, parts)[1:]
    got = relay.compile(function, (pairs,))(pairs)
    for name, ours, theirs in zip(names, got, function(pairs.double()), strict=True):
        assert ((ours - theirs).norm(dim=1) <= 1e-5 * theirs.norm(dim=1)).all(), name


def test_powers_of_zero_and_stand_ins_for_infinity():
    z = torch.tensor([[0.0, 0.0], [2, -1]])
    bad = torch.tensor([[math.nan, math.inf], [-math.inf, 1]])
    function = on_pairs(lambda z, bad: [z ** (1 + 1j), 0 ** (z + 1j + 2), bad.nan_to_num(3, 4)])
    for ours, theirs in zip(relay.compile(function, (z, bad))(z, bad), function(z, bad)):
        torch.testing.assert_close(ours, theirs)


def test_the_real_terms_of_a_spectrum_have_pytorchs_phase():
    """The sign of a zero decides between pi and -pi."""
    x = torch.randn(9, 6, 12)

    def phases(x):
        return fft.rfft2(x).angle()[:, ::3, ::6], fft.ifft(x).angle()[..., ::6]

    assert_matches_torch(phases, x)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: networks.SpectralTransform(32), (1, 32, 6, 10)),
        (lambda: networks.GlobalFilterBlock(14, 16), (2, 196, 16)),
        (lambda: networks.SpectralConvolution(4, 2), (2, 4, 8, 6)),
    ],
    ids=["LaMa", "GFNet", "FNO"],
)
def test_layers(make, shape):
    model = assert_matches_torch(make().eval(), torch.randn(shape))
    assert sum("fourier" in kernel for kernel in kernels_of(model)) == 4


def test_lama_takes_any_image():
    unit = networks.FourierUnit(8).eval()
    sizes = ({0: Dim("batch"), 2: Dim("height"), 3: Dim("width")},)
    model = assert_matches_torch(unit, torch.randn(1, 8, 12, 10), dynamic_shapes=sizes)
    for batch, *size in [(2, 7, 9), (1, 67, 2), (1, 2, 134), (1, 64, 33)]:
        x = torch.randn(batch, 8, *size)
        assert_close(model(x), unit(x))


def test_a_dynamic_signal_is_padded_or_cut():
    def spectra(x):
        frames = torch.stft(x, 2, 1, window=torch.ones(2), return_complex=True)
        return fft.rfft(x, 8).abs(), fft.irfft(x, n=4), frames.real

    sizes = ({0: Dim("batch"), 1: Dim("n")},)
    model = assert_matches_torch(spectra, torch.randn(2, 5), dynamic_shapes=sizes)
    for x in (torch.randn(1, 2), torch.randn(3, 8), torch.randn(1, 11)):
        assert_close(model(x), spectra(x))


def test_a_length_that_is_the_examples_own_is_not_taken_for_the_signals():
    def ramped(x):
        spectrum = fft.fft(x, 8).real
        return spectrum / len(spectrum)

    model = relay.compile(ramped, (torch.randn(8),), dynamic_shapes=({0: Dim.AUTO},))
    with pytest.raises(ValueError, match="8"):
        model(torch.randn(5))


def test_an_empty_axis_is_an_error_of_the_call():
    model = relay.compile(
        lambda x: fft.rfft(x).real, (torch.randn(4),), dynamic_shapes=({0: Dim("n")},)
    )
    with pytest.raises(ValueError, match=r"points|at least"):
        model(torch.zeros(0))


def test_complex_buffers_may_be_conjugate_views():
    module = nn.Identity()
    module.register_buffer("turns", torch.randn(4, dtype=torch.complex64).conj())
    module.forward = lambda x: (x * module.turns).imag
    assert_matches_torch(module, torch.randn(4))


def test_verify_finds_a_fault_among_complex_values(monkeypatch):
    monkeypatch.setitem(COMPLEX_CONVERTERS, "aten.imag.default", lambda ctx, z: z.real)
    report = relay.verify(lambda x: (fft.fft(x) * 1j).imag + 1, (torch.randn(6),))
    assert "the first operator to disagree is aten.imag" in str(report)


def test_complex_arguments_and_results_are_refused_with_the_remedy():
    x = torch.randn(4)
    with pytest.raises(ValueError, match=r"result 'output' has dtype complex64.*view_as_real"):
        relay.compile(lambda x: fft.fft(x), (x,))
    with pytest.raises(ValueError, match=r"dtype complex64.*view_as_real"):
        relay.compile(lambda z: z.abs(), (x.cfloat(),))


def test_other_complex_operators_are_refused_by_name():
    with pytest.raises(relay.UnsupportedOperatorError) as caught:
        relay.compile(lambda x: fft.fft(x).acos().cumprod(0).real, (torch.randn(4),))
    names = [f"aten.{name} with dtype complex64" for name in ("acos", "cumprod")]
    assert list(caught.value.operators) == names
