"""Linear steps are reordered where that saves arithmetic, and only rounding changes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import relay_frontend as relay


def flops_of(model, *args):
    return sum(kernel.flops for kernel in model.profile(*args).kernels)


class Pyramid(nn.Module):
    def __init__(self, keeps_fine, **resizing):
        super().__init__()
        self.fuse = nn.Conv2d(32 + 24 + 8 * keeps_fine, 16, 1)
        self.keeps_fine, self.resizing = keeps_fine, resizing

    def forward(self, fine, middle, coarse):
        parts = [F.interpolate(x, fine.shape[2:], **self.resizing) for x in (middle, coarse)]
        return self.fuse(torch.cat([parts[0], *[fine] * self.keeps_fine, parts[1]], 1)).relu()


@torch.no_grad()
@pytest.mark.parametrize(
    ("keeps_fine", "resizing"),
    [(True, dict(mode="nearest")), (False, dict(mode="bilinear", align_corners=True))],
)
def test_a_pointwise_layer_runs_before_its_maps_are_enlarged(keeps_fine, resizing):
    def maps(height, width):
        sizes = [(8, height, width), (32, height // 2, width // 2), (24, 3, 2)]
        return tuple(torch.randn(2, *size) for size in sizes)

    net, example = Pyramid(keeps_fine, **resizing), maps(20, 18)
    free = dict.fromkeys((2, 3), Dim.AUTO)
    model = relay.compile(net, example, dynamic_shapes=(free, free, None))
    assert flops_of(model, *example) < 0.4 * 2 * net.fuse.weight.numel() * 2 * 20 * 18
    for args in (example, maps(7, 31)):
        args[1][0, 3, 1, 1] = math.nan
        torch.testing.assert_close(model(*args), net(*args), equal_nan=True)


class Tokens(nn.Module):
    """A linear layer on tokens, which then become a map for a 1x1 layer."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.second = nn.Linear(8, middle), nn.Conv2d(middle, 16, 1)

    def forward(self, x):
        return self.second(self.first(x).transpose(1, 2).unflatten(2, (5, 6)))


@torch.no_grad()
@pytest.mark.parametrize(("middle", "terms"), [(64, 8 * 16), (2, 2 * (8 + 16))])
def test_two_layers_are_one_if_that_is_cheaper(middle, terms):
    net, x = Tokens(middle), torch.randn(600, 30, 8)
    model = relay.compile(net, (x,))
    assert flops_of(model, x) == 2 * 600 * 30 * terms
    torch.testing.assert_close(model(x), net(x))


@torch.no_grad()
def test_a_layer_that_subtracts_exactly_stays_apart():
    net, x = Tokens(64), 1e6 + torch.randn(600, 30, 8)
    net.first.weight.copy_((torch.eye(8) - torch.eye(8).roll(1, 0)).repeat(8, 1))
    net.first.bias.zero_()
    torch.testing.assert_close(relay.compile(net, (x,))(x), net(x))


@torch.no_grad()
def test_layers_of_two_precisions_stay_apart():
    net, x = Tokens(64), torch.randn(600, 30, 8)
    model = relay.compile(net, (x,), precision={"second": "bfloat16"})
    assert flops_of(model, x) >= 2 * 600 * 30 * 64 * (8 + 16)


@torch.no_grad()
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.ConvTranspose2d(16, 5, (4, 6), (2, 3), (1, 2), (1, 0)), (2, 16, 9, 12)),
        (nn.ConvTranspose3d(16, 3, 4, 2, 1), (1, 16, 7, 8, 9)),
    ],
)
def test_a_transposed_convolution_runs_as_a_plain_one(layer, shape):
    x = torch.randn(shape)
    model = relay.compile(layer, (x,), dynamic_shapes=({2: Dim.AUTO},))
    assert not any("transpose" in kernel.operator for kernel in model.profile(x).kernels)
    for each in (x, x[:, :, :2]):
        torch.testing.assert_close(model(each), layer(each))
