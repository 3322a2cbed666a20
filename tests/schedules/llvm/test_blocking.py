"""The CPU's larger rules, at the sizes where they cut their work differently."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torchvision import ops
from tvm import te

import topi_ext
from schedules.kernel.knobs import Knobs
from schedules.kernel.writer import Kernel
from schedules.llvm import RULES
from schedules.targets import parse_target
from tests.helpers import assert_declares, assert_matches_torch, kernels_of, nhwc
from topi_ext.language.stage import table_of
from topi_ext.nn.pooling import max_pool


@pytest.mark.parametrize(("kernel", "channels"), [((1, 1), 9216), ((3, 3), 1100)])
def test_a_product_too_deep_for_the_cache(kernel, channels):
    x, weight = torch.randn(1, channels, 23, 19), torch.randn(43, channels, *kernel)
    assert_declares(partial(topi_ext.conv2d, padding=1), partial(F.conv2d, padding=1), x, weight)


@pytest.mark.parametrize(
    ("width", "kernel", "stride", "padding", "dilation"),
    [
        (2, 3, 1, 1, 1),
        (7, 7, 1, 3, 1),
        (45, 5, 2, 2, 1),
        (29, 3, 1, 12, 12),
        (27, 5, 1, 4, 2),
        (30, 2, 3, 0, 1),
    ],
)
def test_runs_of_depthwise_pixels(width, kernel, stride, padding, dilation):
    x, weight = torch.randn(2, 21, 5, width), torch.randn(21, 1, kernel, kernel)
    options = dict(stride=stride, padding=padding, dilation=dilation, groups=21)
    declare = partial(topi_ext.conv2d, **options, layout="NHWC")
    assert_declares(declare, lambda *_: nhwc(F.conv2d(x, weight, **options)), nhwc(x), weight)


@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((1, 960, 17, 15), (3, 3), dict(padding=12, dilation=12)),
        ((2, 24, 9, 11), (3, 3), dict(padding=36, dilation=36)),
        ((2, 16, 13, 20), (2, 3), dict(padding=(0, 9), dilation=(1, 4), stride=(1, 2), groups=2)),
        ((1, 5, 3, 4), (2, 2), dict(padding="same", dilation=13)),
        ((2, 8, 50), (5,), dict(padding=32, dilation=16)),
        ((1, 8, 4, 7, 9), (3, 3, 3), dict(padding=6, dilation=6)),
    ],
)
def test_taps_that_lie_far_in_the_padding(shape, kernel, options):
    kind = getattr(torch.nn, f"Conv{len(kernel)}d")
    layers = kind(3, shape[1], 1), torch.nn.ReLU(), kind(shape[1], 40, kernel, **options)
    assert_matches_torch(torch.nn.Sequential(*layers).eval(), torch.randn(shape[0], 3, *shape[2:]))


@pytest.mark.parametrize("sides", [(1, 1), (7, 30), (25, 13)])
def test_taps_far_in_the_padding_of_an_image_of_any_size(sides):
    x, weight = torch.randn(2, 6, *sides), torch.randn(20, 6, 3, 3)
    options = dict(padding=12, dilation=12)
    declare, expected = partial(topi_ext.conv2d, **options), partial(F.conv2d, **options)
    assert_declares(declare, expected, x, weight, shapes=[("n", 6, "h", "w")])


@pytest.mark.parametrize(("colours", "width"), [(2, 3), (3, 37), (4, 64)])
def test_planes_become_pixels_along_their_rows(colours, width):
    def declare(x, scale):
        return te.compute((5, width, colours), lambda i, j, c: x(c, i, j) * scale(c))

    x, scale = torch.randn(colours, 5, width), torch.randn(colours)
    assert_declares(declare, lambda x, scale: x.permute(1, 2, 0) * scale, x, scale)


@pytest.mark.parametrize(
    ("width", "window"), [(37, (3, 2, 1)), (3, (3, 1, 1)), (5, (9, 1, 4)), (13, (7, 1, 3))]
)
def test_runs_of_pooled_pixels(width, window):
    x = -torch.rand(1, 20, 6, width)
    assert_declares(
        lambda x: max_pool(x, *window, ceil_mode=True, layout="NHWC")[0],
        lambda _: nhwc(F.max_pool2d(x, *window, ceil_mode=True)),
        nhwc(x),
    )


@pytest.mark.parametrize(
    ("channels", "groups", "side", "algorithm"),
    [(128, 1, 118, "winograd6"), (128, 2, 16, "winograd4")],
)
def test_winograd_on_large_maps_and_in_groups(channels, groups, side, algorithm):
    weight = torch.randn(channels, channels // groups, 3, 3)
    model = assert_matches_torch(
        lambda x: F.conv2d(x, weight, padding=1, groups=groups).relu(),
        torch.randn(1, channels, side, side - 1),
    )
    assert any(algorithm in name for name in kernels_of(model))


def test_roi_align_a_slice_of_channels_at_a_time():
    x, rois = torch.randn(2, 256, 9, 11), torch.tensor([[1, 1, 2, 8, 7.5], [0, -3, 0, 4, 20]])
    options = dict(output_size=(3, 4), sampling_ratio=2)
    assert_declares(
        partial(topi_ext.roi_align, **options), partial(ops.roi_align, **options), x, rois
    )


def test_a_stage_that_a_rule_makes_up_is_not_mistaken_for_an_earlier_one():
    x = te.placeholder((4,))
    kernel = Kernel([], parse_target("llvm"), RULES, Knobs())
    kernel.function([x])
    buffers = {kernel.stored(table_of(x)) for _ in range(20)}
    assert len(buffers) == 20
