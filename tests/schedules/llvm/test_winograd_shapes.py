"""Strided, dilated, large, transposed and 3-D convolutions take Winograd, and keep its guard."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import relay_frontend as relay
from tests.helpers import kernels_of
from tests.schedules.llvm.test_winograd_guard import (
    assert_each_pixel_is_close,
    hard_images,
    take_tile,
    uses_winograd,
)

pytestmark = pytest.mark.usefixtures("cheap_transforms")


@pytest.mark.parametrize(
    ("tile", "kernel", "channels", "options", "is_dynamic"),
    [
        (3, 3, 32, dict(stride=2, padding=1), True),
        (5, 3, 20, dict(stride=2), False),
        (5, 3, 16, dict(stride=2, padding=(1, 0)), False),
        (3, 7, 4, dict(stride=2, padding=3), True),
        (5, 7, 16, dict(stride=2, padding=3), False),
        (4, 5, 16, dict(stride=2, padding=2), False),
        (4, 11, 4, dict(stride=4, padding=2), False),
        (5, 2, 16, dict(padding=1), False),
        (2, 5, 16, dict(padding=2), False),
        (4, 5, 16, dict(padding=2), False),
        (3, 6, 16, dict(padding=2), False),
        (2, 7, 16, dict(padding=3), False),
        (4, 3, 32, dict(dilation=3, padding=3, groups=2), True),
        ("4_late", 3, 160, dict(padding=1, groups=2), True),
        ("2_late", 5, 20, dict(padding=2), False),
        (2, 3, 16, dict(dilation=16, padding=16), False),
    ],
)
def test_spikes_holes_and_sparse_images(monkeypatch, tile, kernel, channels, options, is_dynamic):
    take_tile(monkeypatch, tile)
    weight = torch.randn(32, channels // options.get("groups", 1), kernel, kernel)

    def convolve(x):
        return F.conv2d(x, weight.to(x.dtype), **options)

    sizes = {"x": dict.fromkeys((0, 2, 3), Dim.AUTO)} if is_dynamic else None
    model = relay.compile(convolve, (torch.zeros(2, channels, 37, 24),), dynamic_shapes=sizes)
    assert uses_winograd(model) == [True]
    for batch, height, width in [(2, 37, 24), *[(1, 3, 6), (3, 20, 41)] * is_dynamic]:
        for x in hard_images(batch, channels, height, width):
            assert_each_pixel_is_close(model(x), convolve(x.double()))


@pytest.mark.parametrize(
    ("tile", "frames", "channels", "options"),
    [(4, 3, 16, dict(padding=1)), (3, 2, 6, dict(stride=2, padding=(0, 1, 1), dilation=(2, 1, 1)))],
)
def test_three_dimensions(monkeypatch, tile, frames, channels, options):
    take_tile(monkeypatch, tile)
    weight = torch.randn(16, channels, frames, 3, 3)

    def convolve(x):
        return F.conv3d(x, weight.to(x.dtype), **options)

    model = relay.compile(convolve, (torch.zeros(2, channels, 5, 11, 14),))
    assert sum("winograd" in kernel for kernel in kernels_of(model)) == 1
    for x in hard_images(2, channels, 5 * 11, 14):
        clip = x.unflatten(2, (5, 11))
        assert_each_pixel_is_close(model(clip), convolve(clip.double()))


@torch.no_grad()
@pytest.mark.parametrize(
    ("kernel", "options"),
    [(4, dict(stride=2, padding=1)), (3, dict()), (6, dict(stride=2, padding=3, output_padding=1))],
)
def test_transposed(kernel, options):
    layer = nn.ConvTranspose2d(48, 32, kernel, bias=False, **options)
    model = relay.compile(layer, (torch.zeros(2, 48, 21, 18),))
    assert uses_winograd(model) == [True]
    for x in hard_images(2, 48, 21, 18):
        assert_each_pixel_is_close(model(x), layer.double()(x.double()))


@pytest.mark.parametrize(("kernel", "stride"), [(5, 1), (3, 2)])
def test_a_masked_tap_rules_it_out(kernel, stride):
    weight = torch.randn(64, 64, kernel, kernel)
    masked = weight.clone()
    masked[..., -1, -1] = 0

    def convolve(x):
        return [F.conv2d(x, each, stride=stride) for each in (weight, masked)]

    assert uses_winograd(relay.compile(convolve, (torch.zeros(1, 64, 41, 41),))) == [True, False]


@torch.no_grad()
def test_a_flat_frame_stays_flat():
    layer = nn.Conv2d(3, 64, 7, 2, 3, padding_mode="reflect")
    x = torch.full((1, 3, 93, 90), 255.0)
    model = relay.compile(layer, (x,))
    assert uses_winograd(model) == [True]
    y = model(x)
    assert (y == y[..., :1, :1]).all()
