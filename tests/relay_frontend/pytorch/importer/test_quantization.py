"""Graphs that come with their own scales."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # defines the operators
from torch import nn

import relay_frontend as relay
from schedules import llvm
from schedules.patterns.arithmetic import Arithmetic
from tests.helpers import assert_matches_torch, kernels_of

OPS = torch.ops.quantized_decomposed


def data():
    """With ties, and values beyond any range."""
    torch.manual_seed(0)
    x = torch.randn(2, 3, 5, 16) * 8
    x[0] = torch.arange(-120, 120).reshape(3, 5, 16) * 0.05
    x[1, :, 0, :5] = torch.tensor([torch.inf, -torch.inf, torch.nan, 1e20, -1e20])
    return x


def assert_exact(function, *tensors):
    got = relay.compile(function, tensors)(*tensors)
    torch.testing.assert_close(got, function(*tensors), rtol=0, atol=0)


@pytest.mark.parametrize("limits", [(0, 255, torch.uint8), (-127, 127, torch.int8)])
def test_per_tensor(limits):
    def function(x, scale, zero):
        integers = OPS.quantize_per_tensor(x, 0.1, 3, *limits)
        return (
            integers,
            OPS.dequantize_per_tensor(integers, 0.1, 3, *limits),
            OPS.quantize_per_tensor.tensor(x, scale, zero, *limits),
            OPS.dequantize_per_tensor.tensor(integers, scale, zero, *limits),
        )

    assert_exact(function, data(), torch.tensor([0.3], dtype=torch.float64), torch.tensor([7]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_per_channel(dtype):
    def function(x, scales, zeros):
        limits = 1, -128, 127, torch.int8
        integers = OPS.quantize_per_channel(x, scales, zeros, *limits)
        back = (OPS.dequantize_per_channel(integers, scales, z, *limits) for z in (zeros, None))
        return integers, *back

    scales = torch.tensor([0.1, 0.3, 0.02], dtype=dtype)
    assert_exact(function, data(), scales, torch.tensor([0, -5, 9]))


def test_scales_chosen_for_each_input():
    def function(x):
        steps = OPS.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8)
        return *steps, OPS.quantize_per_tensor.tensor(x, *steps, -128, 127, torch.int8)

    x = data()[0]
    model = relay.compile(function, (x,))
    for sample in (x, x.abs() + 1, x - 4, x * 0):
        torch.testing.assert_close(model(sample), function(sample), rtol=0, atol=0)


def test_fake_quantize():
    def function(x, scales, zeros):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 255),
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -1000, 1000),
            torch.fake_quantize_per_tensor_affine(x, scales[1], zeros[1], -128, 127),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -128, 127),
        )

    # Far out of range, PyTorch's kernel for channels converts before it clamps.
    x = data().clamp(-1e6, 1e6)
    assert_exact(function, x, torch.tensor([0.1, 0.3, 0.02]), torch.tensor([0, -5, 9]).int())


class Quantized(nn.Module):
    """A convolution as the PT2E flow writes it. Its scales are powers of two, so sums are exact."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randint(-127, 128, (8, 3, 3, 3), dtype=torch.int8))
        self.register_buffer("scales", 2.0 ** -torch.randint(7, 10, (8,)))

    def forward(self, x):
        def rounded(value):
            steps = 0.125, 100, 0, 255, torch.uint8
            return OPS.dequantize_per_tensor(OPS.quantize_per_tensor(value, *steps), *steps)

        weight = OPS.dequantize_per_channel(
            self.weight, self.scales, None, 0, -127, 127, torch.int8
        )
        return rounded(nn.functional.conv2d(rounded(x), weight, padding=1).relu())


def test_verify_allows_a_few_steps_and_no_more():
    torch.manual_seed(0)
    arguments = Quantized(), (torch.randn(1, 3, 12, 12),)
    assert relay.verify(*arguments).ok
    assert not relay.verify(*arguments, custom_convert_map={"aten.relu": lambda x, _: x[0]}).ok


def test_rounding_joins_the_layers_kernel():
    torch.manual_seed(0)
    model = assert_matches_torch(Quantized(), torch.randn(1, 3, 12, 12))
    (layer,) = (kernel for kernel in kernels_of(model) if "conv" in kernel or "product" in kernel)
    assert layer.endswith("dequantize") or "dequantize+" in layer.partition("relu")[2]


class Dense(nn.Module):
    """A strided convolution and a linear layer on its tokens, with every integer in use."""

    def __init__(self, dtype, zero_point):
        super().__init__()
        limits = torch.iinfo(dtype)
        self.steps = 0.125, zero_point, limits.min, limits.max, dtype
        self.register_buffer("filters", torch.randint(-128, 128, (32, 32, 3, 3), dtype=torch.int8))
        self.register_buffer("matrix", torch.randint(-128, 128, (256, 256), dtype=torch.int8))
        self.register_buffer("scales", 2.0 ** -torch.randint(7, 10, (32,)))
        self.register_buffer("bias", torch.randn(32))

    def forward(self, x):
        data = OPS.dequantize_per_tensor(OPS.quantize_per_tensor(x, *self.steps), *self.steps)
        limits = -128, 127, torch.int8
        filters = OPS.dequantize_per_channel(self.filters, self.scales, None, 0, *limits)
        matrix = OPS.dequantize_per_tensor(self.matrix, 0.25, 0, *limits)
        convolved = nn.functional.conv2d(data, filters, self.bias, stride=2, padding=1)
        return convolved, nn.functional.linear(data.flatten(2), matrix)


@pytest.mark.parametrize(("dtype", "zero_point"), [(torch.uint8, 100), (torch.int8, -7)])
@pytest.mark.parametrize("kind", ["uint8", "int8", "int16"])
def test_layers_multiply_the_models_own_integers(dtype, zero_point, kind, monkeypatch):
    offered = [Arithmetic("float32", 2), Arithmetic(kind.removeprefix("u"), 1, kind, terms=4)]
    saturating = Arithmetic("int8", 0, "uint8", terms=4, needs_small_pairs=True)
    monkeypatch.setattr(llvm, "arithmetics", lambda *_: [*offered, saturating])
    torch.manual_seed(0)
    model = assert_matches_torch(Dense(dtype, zero_point), torch.randn(1, 32, 16, 16) * 12)
    assert sum("narrow_product" in kernel for kernel in kernels_of(model)) == 2
