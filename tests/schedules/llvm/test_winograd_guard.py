"""Winograd's rounding reaches no further than the plain formula's."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import relay_frontend as relay
from schedules.llvm.winograd import cost
from tests.helpers import kernels_of

pytestmark = pytest.mark.usefixtures("cheap_transforms")


def take_tile(monkeypatch, tile):
    name = f"winograd{tile}"
    monkeypatch.setattr(cost, "ranked", lambda ways, *_: [way for way in ways if way.name == name])


def uses_winograd(model):
    return ["winograd" in kernel for kernel in kernels_of(model) if "conv2d" in kernel]


def assert_each_pixel_is_close(got, want):
    """Within 1e-4 of its own largest channel, with the same NaN and infinities."""
    is_finite = want.isfinite()
    torch.testing.assert_close(got[~is_finite], want[~is_finite].float(), equal_nan=True)
    scale = torch.where(is_finite, want.abs(), 0).amax(1, keepdim=True)
    assert ((got - want).abs() <= 1e-4 * scale)[is_finite].all()


def hard_images(*shape):
    x, pixels = torch.randn(shape), torch.rand(shape[0], 1, *shape[2:])
    yield x
    for value in (1e8, -9999, 1e30, math.nan, -math.inf):
        spiked = x.clone()
        spiked[-1, 3, shape[2] // 2, shape[3] // 2] = value
        yield spiked
    yield from (x * (pixels < share) for share in (0, 0.02, 0.5))
    yield from (x * torch.where(pixels < 0.1, contrast, 1) for contrast in (5, 12, 30, 100))
    yield x * (pixels < 0.5) * 1e-25
    yield x[..., :1, :1].expand(shape).contiguous()


@pytest.mark.parametrize(
    ("tile", "channels", "outputs", "groups", "padding", "is_dynamic"),
    [(2, 20, 48, 1, (0, 2), False), (4, 32, 32, 1, 1, True), (6, 128, 128, 2, 1, False)],
)
def test_spikes_holes_and_sparse_images(
    monkeypatch, tile, channels, outputs, groups, padding, is_dynamic
):
    take_tile(monkeypatch, tile)
    weight = torch.randn(outputs, channels // groups, 3, 3)

    def convolve(x):
        return F.conv2d(x, weight.to(x.dtype), padding=padding, groups=groups)

    sizes = {"x": dict.fromkeys((0, 2, 3), Dim.AUTO)} if is_dynamic else None
    model = relay.compile(convolve, (torch.zeros(2, channels, 23, 14),), dynamic_shapes=sizes)
    assert uses_winograd(model) == [True]
    for batch, height, width in [(2, 23, 14), *[(1, 1, 5), (3, 41, 32)] * is_dynamic]:
        for x in hard_images(batch, channels, height, width):
            assert_each_pixel_is_close(model(x), convolve(x.double()))


@pytest.mark.parametrize(
    ("outputs", "stride", "sides", "is_dynamic"),
    [(272, 1, (9, 14), False), (272, 1, (9, 14), True), (528, 2, (11, 8), False)],
)
def test_wide_tasks_that_each_transform_all_tiles(monkeypatch, outputs, stride, sides, is_dynamic):
    take_tile(monkeypatch, 4 if stride == 1 else 3)
    weight = torch.randn(outputs, 24, 3, 3)

    def convolve(x):
        return F.conv2d(x, weight.to(x.dtype), stride=stride, padding=1)

    sizes = {"x": dict.fromkeys((2, 3), Dim.AUTO)} if is_dynamic else None
    example = (torch.zeros(1, 24, *sides),)
    model = relay.compile(convolve, example, dynamic_shapes=sizes, target="llvm -num-cores=2")
    assert uses_winograd(model) == [True]
    for height, width in [sides, *[(2, 3), (41, 32)] * is_dynamic]:
        for x in hard_images(1, 24, height, width):
            assert_each_pixel_is_close(model(x), convolve(x.double()))


@torch.no_grad()
@pytest.mark.parametrize(("precision", "limit"), [("float32", 1e-5), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("side", [7, 14])
def test_wide_tasks_add_to_a_residual_in_place(precision, limit, side):
    widen, layer = nn.Conv2d(8, 512, 1), nn.Conv2d(512, 512, 3, padding=1)

    def block(x):
        x = widen(x)
        return (layer(x.relu()) + x).relu()

    x = torch.randn(1, 8, side, side)
    got = relay.compile(block, (x,), precision=precision, target="llvm -num-cores=2")(x)
    assert (got - block(x)).norm() <= limit * block(x).norm()


@torch.no_grad()
def test_a_spike_through_five_layers():
    net = nn.Sequential(*(nn.Conv2d(32, 32, 3, padding=1, bias=False) for _ in range(5)))
    x = torch.randn(1, 32, 56, 56)
    x[..., 21, 21] = 1e8
    model = relay.compile(net, (x,))
    assert all(uses_winograd(model))
    assert_each_pixel_is_close(model(x), net.double()(x.double()))


@pytest.mark.parametrize(("channels", "outputs", "groups"), [(32, 32, 2), (600, 16, 1)])
def test_a_channel_that_the_filters_ignore_hides_no_spike(monkeypatch, channels, outputs, groups):
    take_tile(monkeypatch, 4)
    weight, x = torch.randn(outputs, channels // groups, 3, 3), torch.randn(1, channels, 12, 12)
    weight[-outputs // groups :, -1] = 0
    x[:, -1], x[0, -2, 6, 6] = 1e7, 1e6

    def convolve(x):
        return F.conv2d(x, weight.to(x.dtype), padding=1, groups=groups)

    model = relay.compile(convolve, (x,))
    assert uses_winograd(model) == [True]
    assert_each_pixel_is_close(model(x), convolve(x.double()))


@torch.no_grad()
def test_a_flat_frame_stays_flat():
    layers = [nn.Conv2d(32, 32, 3, padding=1, padding_mode="reflect") for _ in range(2)]
    x = torch.full((1, 32, 57, 54), 255.0)
    model = relay.compile(nn.Sequential(*layers), (x,))
    assert all(uses_winograd(model))
    y = model(x)
    assert (y == y[..., :1, :1]).all()


_WEIGHT = torch.rand(32, 32, 3, 3, generator=torch.Generator().manual_seed(0))
_CAUSAL = torch.tensor([[1.0, 1, 1], [1, 0, 0], [0, 0, 0]])


def test_a_mask_with_a_hole_is_exact():
    def covered(mask):
        counts = F.conv2d(mask, torch.ones(64, 64, 3, 3), padding=1)
        return counts == 0, counts

    mask = torch.ones(1, 64, 56, 56)
    mask[..., 9:31, 13:40] = 0
    torch.testing.assert_close(relay.compile(covered, (mask,))(mask), covered(mask), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("weight", "use", "may_round"),
    [
        (_WEIGHT, lambda y: F.max_pool2d(y.relu()[:, 1:], 2) > 0, False),
        (_WEIGHT, lambda y: (y * 2).sqrt(), False),
        (_WEIGHT, lambda y: 1 / y, False),
        (_WEIGHT, lambda y: y.int(), False),
        (_WEIGHT, lambda y: y.flatten(2).argmax(2), False),
        (_WEIGHT, lambda y: y.topk(2), False),
        (_WEIGHT, lambda y: F.max_pool2d(y, 2, return_indices=True), False),
        (_WEIGHT, lambda y: F.max_pool2d(y, 2, return_indices=True)[0], True),
        (_WEIGHT, lambda y: y.max(1).values, True),
        (_WEIGHT, lambda y: y / (y.square().sum(1, keepdim=True).sqrt()), True),
        (_WEIGHT, lambda y: F.conv2d(y, _WEIGHT[..., :1, :1]) > 0, True),
        ((_WEIGHT * 8).round() / 16, lambda y: y, False),
        (_WEIGHT * _CAUSAL, lambda y: y, False),
        (_WEIGHT * (_CAUSAL + 1e-3), lambda y: y, False),
        (_WEIGHT * (_CAUSAL + 0.2), lambda y: y, True),
        (torch.where(_WEIGHT > 0.999, math.inf, _WEIGHT), lambda y: y, False),
    ],
)
def test_what_is_compared_singular_or_written_by_hand_is_convolved_directly(weight, use, may_round):
    def function(x):
        return use(F.conv2d(x, weight, padding=1))

    mod, params = relay.frontend.from_pytorch(function, [("x", (1, 32, 24, 24))])
    tasks = relay.autotvm.task.extract_from_program(mod, "llvm", params)
    assert any(task.default.algorithm.startswith("winograd") for task in tasks) == may_round
