"""What was written out is put together again, and nothing else is."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import relay_frontend as relay
from tests.helpers import assert_close, assert_matches_torch, kernels_of
from tests.onnx_models import exported

WEIGHT, BIAS = torch.linspace(0.5, 2, 24), torch.linspace(-1, 1, 24)


def normed(x, axis=-1, eps=1e-6):
    mean = x.mean(axis, keepdim=True)
    return (x - mean) / ((x - mean).pow(2).mean(axis, keepdim=True) + eps).sqrt()


def by_var(x, correction=0):
    variance = x.var(-1, keepdim=True, correction=correction)
    return (x - x.mean(-1, keepdim=True)) * (variance + 1e-5).rsqrt()


def tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x):
    powers = (x - x.amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


def attend(x, change=lambda scores: scores, after=lambda weights: weights):
    return after(change(x * 0.5 @ x.cos().transpose(-1, -2) / 3).softmax(-1)) @ x


def without_nan(weights):
    return torch.where(weights.isnan(), 0, weights)


HIDDEN = torch.ones(20, 20).triu().bool()  # the first query sees no key

WHOLE = {
    "layer_norm": [lambda x: normed(x) * WEIGHT + BIAS, lambda x: normed(x, (0, 2)), by_var],
    "gelu": [lambda x: x * 0.5 * (1 + (x / math.sqrt(2)).erf())],
    "gelu_tanh": [tanh_gelu],
    "silu": [lambda x: x.sigmoid() * x],
    "softmax": [softmax],
    "attention": [
        attend,
        lambda x: attend(x, lambda s: s + x[..., :20] + x[0, 0, :20]),
        lambda x: attend(x, lambda s: s.masked_fill(HIDDEN, -math.inf)),
        lambda x: attend(x, lambda s: s.masked_fill(HIDDEN, -1e9)),
        lambda x: attend(x, lambda s: s.where(~HIDDEN, -math.inf), without_nan),
        lambda x: attend(x, lambda s: s + HIDDEN.float().neg().log1p(), without_nan),
    ],
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_formula_becomes_its_operator(name):
    model = assert_matches_torch(lambda x: [f(x) for f in WHOLE[name]], torch.randn(3, 20, 24))
    found = [name in kernel.split("+") for kernel in kernels_of(model)]
    assert sum(found) == len(WHOLE[name])


def test_a_formula_that_differs_is_left_alone():
    def function(x):
        weights = (x @ x.transpose(1, 2)).softmax(-1)
        return (
            by_var(x, correction=1),
            (x - x.mean(1, keepdim=True)) / (x.var(2, keepdim=True, correction=0) + 1e-5).sqrt(),
            x * 0.5 * (1 + (x / 1.4).erf()),
            x * x.cos().sigmoid(),
            (x @ x.transpose(1, 2)).softmax(1) @ x,
            weights @ x,
            weights,
        )

    model = assert_matches_torch(function, torch.randn(3, 20, 24))
    assert not set(WHOLE) - {"softmax"} & {n for k in kernels_of(model) for n in k.split("+")}


@pytest.mark.parametrize("exporter", ["older", "newer"])
def test_an_exported_block_gets_the_kernels_of_pytorchs_route(exporter):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.layer = nn.GroupNorm(4, 24), nn.Linear(24, 24)

        def forward(self, x):
            heads = F.layer_norm(x, [24], WEIGHT, BIAS).view(2, 20, 3, 8).transpose(1, 2)
            mixed = F.scaled_dot_product_attention(heads, heads.sin(), heads, ~HIDDEN.triu(1))
            x = F.gelu(self.layer(mixed.transpose(1, 2).flatten(2)))
            return self.norm(x.transpose(1, 2))

    module, x = Block().eval(), torch.randn(2, 20, 24)
    if exporter == "older":
        file = exported(module, x)
    else:
        file = torch.onnx.export(module, (x,), verbose=False).model_proto
    model = relay.compile(file)
    assert_close(model(x), module(x).detach())
    names = {name for kernel in kernels_of(model) for name in kernel.split("+")}
    assert names >= {"layer_norm", "attention", "gelu", "group_norm"}
    assert not names & {"mean", "erf", "softmax", "matmul"}


def test_a_mask_that_is_added_in_another_shape_stays_inside_attention():
    bias, mask = torch.randn(2, 5, 5), torch.randn(3, 1, 5, 5)

    def shifted_windows(x):
        scores = x @ x.transpose(-1, -2) + bias
        scores = (scores.view(-1, 3, 2, 5, 5) + mask).view(-1, 2, 5, 5)
        return scores.softmax(-1) @ x

    model = assert_matches_torch(shifted_windows, torch.randn(6, 2, 5, 8))
    assert not any("softmax" in kernel for kernel in kernels_of(model))


def test_attention_over_a_maps_pixels():
    def attend(query, key, value):
        weights = (query.transpose(1, 2) @ key * 0.3).softmax(-1)
        return value @ weights.transpose(1, 2)

    maps = torch.randn(2, 8, 30), torch.randn(2, 8, 21), torch.randn(2, 12, 21)
    kernels = "+".join(kernels_of(assert_matches_torch(attend, *maps)))
    assert "attention" in kernels and "softmax" not in kernels
