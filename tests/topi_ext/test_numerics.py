"""Rounding, overflow and special values."""

import pytest
import torch
import torch.nn.functional as F

import relay_frontend as relay
from tests.helpers import assert_matches_torch, declared
from topi_ext.elementwise import elementwise


@pytest.mark.parametrize("function", ["exp", "tanh"])
def test_within_three_ulp_everywhere(function):
    sizes = torch.cat([torch.logspace(-44, 38, 50_000), torch.linspace(0, 110, 500_000)])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.inf, -torch.inf, torch.nan])])
    want = getattr(torch, function)(x.double()).float()
    got = declared(lambda x: elementwise(x, function=function, dtype="float32"), x)(x, x)
    assert got[-1].isnan() and torch.equal(got.isinf(), want.isinf())
    ulps = (got.abs().view(torch.int32) - want.abs().view(torch.int32))[:-1]
    assert ulps.abs().max() <= 3 and (got * want)[:-1].min() >= 0


def test_the_mean_of_a_large_flat_image():
    def means(x):
        return F.adaptive_avg_pool2d(x, 1), F.avg_pool2d(x, 400), x.mean((2, 3))

    x = torch.full((1, 16, 400, 400), 0.7)
    for mean in relay.compile(means, (x,))(x):
        torch.testing.assert_close(mean.flatten(), torch.full((16,), 0.7), rtol=1e-6, atol=0)


def test_the_layer_norm_of_a_flat_row_is_zero():
    x = torch.randn(40, 1).repeat(1, 7) * 100
    assert not assert_matches_torch(lambda x: F.layer_norm(x, (7,)), x)(x).any()


def test_integers_wrap_and_masks_multiply():
    def net(n, x):
        v = x - 1
        return n * 2 // 2, n + 1 > n, (v * (v > 0.3)).relu(), (v > 0.3).long().abs()

    assert_matches_torch(net, torch.tensor([2**31 - 1, 5], dtype=torch.int32), torch.randn(9, 32))


CORNERS = (
    {
        "difference": lambda x, u, i: (u - u * u).long(),
        "product": lambda x, u, i: u * 3 > 50,
        "negative": lambda x, u, i: (-u).float() + i.abs().float(),
        "sum": lambda x, u, i: (i * i).sum(),
        "times zero": lambda x, u, i: (x * 0).exp(),
        "by zero": lambda x, u, i: x / 0,
        "zero by": lambda x, u, i: torch.div(0.0, x),
        "mean of nothing": lambda x, u, i: x[:0].mean(),
    },
    (
        torch.tensor([0, 1.5, torch.inf, torch.nan]),
        torch.tensor([0, 90, 100, 255], dtype=torch.uint8),
        torch.tensor([-128, -3, 100, 127], dtype=torch.int8),
    ),
)


def test_narrow_integers_wrap_and_zeros_keep_nan():
    cases, args = CORNERS
    assert_matches_torch(lambda *args: [case(*args) for case in cases.values()], *args)


@pytest.mark.parametrize(
    ("function", "ulps"), [(torch.erf, 6), (torch.sigmoid, 5), (torch.nn.functional.silu, 5)]
)
def test_vector_functions_are_within_a_few_ulp(function, ulps):
    corners = torch.tensor([0, 1e-30, 200, -200, torch.inf, -torch.inf, torch.nan])
    x = torch.cat([torch.linspace(-80, 80, 40_001), torch.linspace(-4, 4, 40_001), corners])
    got, want = relay.compile(lambda x: function(x), (x,))(x), function(x.double())
    torch.testing.assert_close(got.double(), want, rtol=ulps * 2**-23, atol=1e-36, equal_nan=True)
