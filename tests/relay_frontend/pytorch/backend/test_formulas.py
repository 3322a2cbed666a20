"""The backend's formulas, run eagerly, against the operators that they stand for."""

import itertools

import pytest
import torch

from relay_frontend.pytorch.backend.formulas import DECOMPOSITIONS
from tests.helpers import assert_close

aten = torch.ops.aten


def assert_same(operator, *args, results=slice(None)):
    got, want = DECOMPOSITIONS[operator.default](*args), operator(*args)
    assert_close(got[results], want[results])


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.mark.parametrize("sizes", [(3, 5), (1, 2), (3, 5, 4), (1, 2, 1)])
def test_grid_sample(sizes):
    operator, samples = getattr(aten, f"grid_sampler_{len(sizes)}d_backward"), [4] * len(sizes)
    grad, x, grid = randn(2, 3, *samples), randn(2, 3, *sizes), randn(2, *samples, len(sizes)) * 2
    on_edges = (grid * 2).round() / 2
    for options in itertools.product((grid, on_edges), (0, 1), (0, 1, 2), (False, True)):
        assert_same(operator, grad, x, *options, [True, True])


@pytest.mark.parametrize("padding", [(2, 0), (1, 3, -1, 2), (0, 1, 2, 0, 1, 1)])
def test_replication_pad(padding):
    axes = len(padding) // 2
    x = randn(2, *(3, 4, 2)[:axes])
    grad = torch.nn.functional.pad(x, padding, "replicate").normal_()
    assert_same(getattr(aten, f"replication_pad{axes}d_backward"), grad, x, padding)


@pytest.mark.parametrize("operator", [aten.hardshrink_backward, aten.softshrink_backward])
def test_shrinks(operator):
    assert_same(operator, randn(9), torch.arange(-4.0, 5).double() / 4, 0.5)


@pytest.mark.parametrize(("shape", "dim"), [((4, 3, 2), 0), ((4, 3, 2), 2), ((4,), 0)])
def test_weight_norm(shape, dim):
    v = randn(*shape)
    norms = torch.norm_except_dim(v, 2, dim)
    g = torch.randn_like(norms)
    args = randn(*shape), v, g, norms, dim
    # A vector's own gradient is 0 but for rounding, and so has no scale.
    assert_same(aten._weight_norm_interface_backward, *args, results=slice(v.dim() == 1, None))


MASKS = [
    (None, None),
    (torch.tensor([[False, False, True], [False, True, True]]), 1),
    (torch.full((3, 3), -torch.inf).triu(1).expand(2, 2, 3, 3), 2),
]


def projections():
    return randn(12, 4), randn(12), randn(4, 4), randn(4)


@pytest.mark.filterwarnings("ignore:Converting mask")
@pytest.mark.parametrize(("mask", "kind"), MASKS)
def test_attention(mask, kind):
    x = randn(2, 3, 4)
    for weighs, averages in [(False, True), (True, True), (True, False)]:
        args = x, x, x, 4, 2, *projections(), mask, weighs, averages, kind
        assert_same(aten._native_multi_head_attention, *args, results=slice(1 + weighs))
    rest = *randn(4, 4), randn(6, 4), randn(6), randn(4, 6), randn(4), mask, kind
    for options in [(False, False, 1e-5), (True, True, 1e-3)]:
        assert_same(aten._transformer_encoder_layer_fwd, x, 4, 2, *projections(), *options, *rest)


def test_operators_on_lists():
    x, y, z = ([randn(3).abs(), randn(2).abs()] for _ in range(3))
    for operator, args, kwargs in [
        (aten._foreach_sub.List, (x, y), {"alpha": 0.3}),
        (aten._foreach_mul.Tensor, (x, randn()), {}),
        (aten._foreach_pow.ScalarAndTensor, (0.9, x), {}),
        (aten._foreach_lerp.Scalar, (x, y, 0.2), {}),
        (aten._foreach_maximum.List, (x, y), {}),
        (aten._foreach_norm.Scalar, (x, 1), {}),
        (aten._foreach_addcmul.Scalar, (x, y, z), {}),
        (aten._foreach_addcdiv.ScalarList, (x, y, z, [2.0, -1.0]), {}),
    ]:
        assert_close(DECOMPOSITIONS[operator](*args, **kwargs), operator(*args, **kwargs))
