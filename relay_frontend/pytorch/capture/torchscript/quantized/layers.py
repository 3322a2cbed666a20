"""The operators of the `quantized` namespace: each is a float operator, and then a rounding."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from relay_frontend.pytorch.capture.torchscript.quantized.tensors import Quantized
from relay_frontend.pytorch.capture.torchscript.quantized.weights import Packed
from relay_frontend.pytorch.internals import quantized_decomposed

_SMALLEST_DYNAMIC_SCALE = 6.1e-5  # fbgemm's


def _convolve(
    x: torch.Tensor, packed: Packed, *_as_packed: Any, is_transposed: bool = False
) -> torch.Tensor:
    weight = packed.floats()
    window = dict(packed.window)
    if x.dim() == 3:  # PyTorch packs it as an image of one row
        weight = weight.squeeze(2)
        window = {name: value if name == "groups" else value[1:] for name, value in window.items()}
    return torch.convolution(x, weight, packed.bias, transposed=is_transposed, **window)


def _linear(x: torch.Tensor, packed: Packed) -> torch.Tensor:
    return F.linear(x, packed.floats(), packed.bias)


def _batch_norm(
    x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, eps: float
) -> torch.Tensor:
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps)


def _elu(x: torch.Tensor, alpha: float, scale: float, input_scale: float) -> torch.Tensor:
    return torch.ops.aten.elu(x, alpha, scale, input_scale)


# Each takes its operator's arguments as floats, but for the result's scale and zero point.
FLOAT_FORMS: dict[str, Callable[..., torch.Tensor]] = {
    **{f"conv{n}d": _convolve for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": functools.partial(_convolve, is_transposed=True) for n in (1, 2, 3)},
    **{f"batch_norm{n}": _batch_norm for n in ("", "1d", "2d", "3d")},
    "conv2d_add": lambda x, other, packed: _convolve(x, packed) + other,
    "linear": _linear,
    "linear_leaky_relu": lambda x, packed, slope: F.leaky_relu(_linear(x, packed), slope),
    "linear_tanh": lambda x, packed: _linear(x, packed).tanh(),
    "add": operator.add,
    "mul": operator.mul,
    "matmul": torch.matmul,
    "cat": torch.cat,
    "layer_norm": F.layer_norm,
    "group_norm": F.group_norm,
    "instance_norm": lambda x, weight, bias, eps: F.group_norm(x, x.shape[1], weight, bias, eps),
    "celu": F.celu,
    "elu": _elu,
    "hardswish": F.hardswish,
    "leaky_relu": lambda x, slope, _inplace: F.leaky_relu(x, slope),
    "prelu": F.prelu,
    "sigmoid": torch.sigmoid,
    "softmax": torch.softmax,
}


def dynamic_linear(x: torch.Tensor, packed: Packed, reduce_range: bool = False) -> torch.Tensor:
    """The input's scale comes from its own range."""
    if "weight_scale" in packed.tensors:
        operators = quantized_decomposed()
        most = 127 if reduce_range else 255
        steps = operators.choose_qparams.tensor(x, 0, most, _SMALLEST_DYNAMIC_SCALE, torch.uint8)
        integers = operators.quantize_per_tensor.tensor(x, *steps, 0, 255, torch.uint8)
        x = operators.dequantize_per_tensor.tensor(integers, *steps, 0, 255, torch.uint8)
    return _linear(x, packed)


def add_number(x: Quantized, number: float) -> Quantized:
    """The zero point moves by whole steps. Where it would leave the range, the steps grow."""
    low, high = x.limits
    shift = round(number / x.scale)
    zero_point = x.zero_point - shift
    if low <= zero_point <= high:
        return replace(x, integers=x.integers.clone(), zero_point=zero_point)
    growth = (max(high, zero_point) - min(low, zero_point)) / (high - low)
    moved = (x.in_steps().floats() + shift) * x.scale
    return Quantized.of(moved, x.scale * growth, low if zero_point < low else high, x.dtype)


def multiply_by_number(x: Quantized, number: float) -> Quantized:
    """Only the scale changes, but a negative number also mirrors the integers."""
    if number == 0:
        return Quantized(torch.zeros_like(x.integers), 1.0, 0)
    if number > 0:
        return Quantized(x.integers.clone(), x.scale * number, x.zero_point)
    return Quantized(~x.integers, x.scale * -number, sum(x.limits) - x.zero_point)
