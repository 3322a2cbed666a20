"""Rounding, overflow and special values."""

import pytest
import torch
import torch.nn.functional as F
from tvm import te

import relay_frontend as relay
from tests.helpers import assert_declares, assert_matches_torch, declared
from topi_ext.tensor.elementwise import elementwise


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


OVERFLOWS = [
    lambda a, b: (a * 2) == (b * 2),
    lambda a, b: a * 4 == 0,
    lambda a, b: a + b < a,
    lambda a, b: a - b > 0,
    lambda a, b: (a * 3) % 3,
    lambda a, b: (a * a).sign(),
    lambda a, b: (a * b).clamp(torch.iinfo(a.dtype).min, torch.iinfo(a.dtype).max),
    lambda a, b: a[:, None] @ b[None] == 0,
]


def extremes(dtype):
    """Two vectors, of all pairs of numbers near which arithmetic wraps."""
    limits = torch.iinfo(dtype)
    values = [limits.max, limits.min, limits.max // 2 + 1, -1, 0, 1, 2 ** (limits.bits // 2)]
    return torch.cartesian_prod(*[torch.tensor(values).to(dtype)] * 2).T.contiguous()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.uint8])
def test_overflow_is_not_assumed_away(dtype):
    assert_matches_torch(lambda a, b: [case(a, b) for case in OVERFLOWS], *extremes(dtype))


def hashed(a, b):
    k = te.reduce_axis((0, 1))
    return te.compute(a.shape, lambda i: te.sum(b[a[i] * 3 % 3], axis=k, where=a[i] + 1 > a[i]))


def doubles_are_equal(a, b):
    return te.compute(a.shape, lambda i: (a[i] * 2).equal(b[i] * 2).astype(a.dtype))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_users_integers_wrap_too(dtype):
    assert_declares(doubles_are_equal, lambda a, b: (a * 2 == b * 2).to(dtype), *extremes(dtype))
    assert_declares(hashed, lambda a, b: b[a * 3 % 3] * (a + 1 > a), *extremes(dtype))


def test_a_sigmoid_underflows_where_pytorchs_does():
    def logarithms(x):
        return x.sigmoid().log(), (-F.silu(x)).log(), F.softplus(x).log()

    x = torch.tensor([-87, -88, -88.4, -88.5, -88.7, -88.75, -95])
    assert_matches_torch(logarithms, x)


def test_a_faint_attention_weight_still_counts():
    query, key = torch.full((1, 1, 1, 1), -90.0), torch.tensor([1.0, 0]).view(1, 1, 2, 1)
    assert_matches_torch(lambda *x: F.scaled_dot_product_attention(*x), query, key, key * 1e30)


def test_a_flat_map_has_no_variance():
    def norms(x):
        results = [F.instance_norm(x), F.group_norm(x, 2), F.layer_norm(x, x.shape[1:])]
        results += [F.batch_norm(x, None, None, training=True), x - x.mean(3, keepdim=True)]
        return [*results, x.var((2, 3)), x.std(1), x.var(3)]

    x = torch.full((2, 6, 29, 31), 255.3)
    assert not any(result.any() for result in relay.compile(norms, (x,))(x))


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
    x = torch.cat([torch.linspace(-88.7, 88.7, 40_001), torch.linspace(-4, 4, 40_001), corners])
    got, want = relay.compile(lambda x: function(x), (x,))(x), function(x.double())
    torch.testing.assert_close(got.double(), want, rtol=ulps * 2**-23, atol=1e-44, equal_nan=True)
