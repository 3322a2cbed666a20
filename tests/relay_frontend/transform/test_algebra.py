"""Linear steps are reordered where that saves arithmetic, and only rounding changes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import relay_frontend as relay
from tests.helpers import assert_matches_torch, kernels_of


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


class Decoder(nn.Module):
    def __init__(self, skips, **resizing):
        super().__init__()
        self.layer = nn.Conv2d(16 + skips, 8, 3, padding=1)
        self.skips, self.resizing = skips, resizing

    def forward(self, coarse, fine):
        parts = [fine[:, : self.skips], F.interpolate(coarse, **self.resizing)]
        return self.layer(torch.cat(parts[not self.skips :], 1)).relu()


@torch.no_grad()
@pytest.mark.parametrize(
    ("skips", "resizing", "is_resized"),
    [
        (0, dict(scale_factor=2), False),
        (5, dict(scale_factor=2, mode="nearest-exact"), False),
        (0, dict(scale_factor=2.03), True),  # twice the size, but not each pixel twice
        (0, dict(scale_factor=2, mode="bilinear"), True),
    ],
)
def test_a_layer_over_doubled_pixels_reads_the_small_map(skips, resizing, is_resized):
    def maps(height, width):
        return torch.randn(1, 16, height, width), torch.randn(1, 5, 2 * height, 2 * width)

    net, example = Decoder(skips, **resizing), maps(30, 31)
    free = None if is_resized else [{2: Dim.AUTO}] * 2
    model = relay.compile(net, example, dynamic_shapes=free)
    assert any("resize" in name for name in kernels_of(model)) == is_resized
    for args in [example] if is_resized else [example, maps(3, 31)]:
        args[0][0, 3, 1, 0] = math.nan
        torch.testing.assert_close(model(*args), net(*args), equal_nan=True)


class Encoder(nn.Module):
    def __init__(self, finish, is_causal=False):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(16, 2, 256, 0, batch_first=True, norm_first=True)
        self.finish, self.is_causal = finish, is_causal

    def forward(self, x, mask):
        return self.finish(self.block(x, mask, is_causal=self.is_causal))


@torch.no_grad()
@pytest.mark.parametrize(
    ("finish", "is_causal", "saves"),
    [
        (lambda y: y[:, 0], False, True),
        (lambda y: y[:, 17:20] * y[:, 17:20].sum(), False, True),
        (lambda y: y[:, 5], True, True),
        (lambda y: y[1], False, True),
        (lambda y: y[:, 0] + y[:, 1], False, False),
        (lambda y: y[:, 0] + y.mean(1), False, False),
        (lambda y: y[..., :3], False, False),
    ],
)
def test_only_the_tokens_that_are_read_are_worked_out(finish, is_causal, saves):
    net = Encoder(finish, is_causal).eval()
    causal = nn.Transformer.generate_square_subsequent_mask(20)
    args = torch.randn(4, 20, 16), causal if is_causal else torch.rand(20, 20) < 0.2
    model = assert_matches_torch(net, *args)
    assert (flops_of(model, *args) < 2 * 4 * 20 * 2 * 16 * 256) == saves


@torch.no_grad()
def test_a_class_token_alone_is_worked_out_at_any_batch_and_length():
    net, args = Encoder(lambda y: y[:, 0]).eval(), (torch.randn(4, 20, 16), None)
    model = relay.compile(net, args, dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO}, None))
    assert flops_of(model, *args) < 2 * 4 * 20 * 2 * 16 * 256
    x = torch.randn(3, 7, 16)
    torch.testing.assert_close(model(x, None), net(x, None))


@torch.no_grad()
def test_a_slice_of_the_rows_that_were_worked_out_is_still_taken():
    layer = nn.Linear(8, 8).requires_grad_(False)

    def read(x):
        twice = layer(x + 1)[:, :4]
        return (
            layer(x)[:, :4][:, 1:2].sum(1),
            layer(-x)[:, 0, 1],
            layer(x * x)[:, :2, :3],
            layer(twice)[:, 1] + twice[:, 3],
        )

    assert_matches_torch(read, torch.randn(2, 10, 8))
