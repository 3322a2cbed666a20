"""The operator library through the frontend: its cases, its corners, and sizes that vary."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torchvision import ops

import relay_frontend as relay
from tests.helpers import assert_close, assert_matches_torch
from tests.relay_frontend.pytorch.importer.library import (
    BOXES,
    CLASSES,
    FAMILIES,
    GRID,
    IMAGE,
    SCORES,
    W2,
)

FREE = Dim.DYNAMIC


def all_of(cases):
    return lambda *args: {name: case(*args) for name, case in cases.items()}


@functools.cache
def compiled(family):
    cases, args = FAMILIES[family]
    return relay.compile(all_of(cases), args)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("family", "name"), [(family, name) for family in FAMILIES for name in FAMILIES[family][0]]
)
def test_matches_pytorch(family, name):
    cases, args = FAMILIES[family]
    assert_close(compiled(family)(*args)[name], cases[name](*args))


@pytest.mark.parametrize("index", [5, -1, 2**40])
def test_an_index_out_of_range_is_an_error(index):
    table, places = FAMILIES["indexing"][1]
    with pytest.raises(ValueError, match=r"index -?\d+ is out of range for an axis of size"):
        compiled("indexing")(table, places.index_fill(1, torch.tensor([2]), index))


def test_a_constant_index_out_of_range_is_found_when_compiling():
    places = torch.tensor([0, 7])
    with pytest.raises(ValueError, match="index 7 is out of range for an axis of size 3"):
        relay.compile(lambda x: x[places], (torch.ones(3),))


def test_a_model_whose_sizes_depend_on_data_is_described_and_profiled():
    model, args = compiled("selection"), FAMILIES["selection"][1]
    assert model.outputs[0].shape == ("n0", 2)
    assert model.profile(*args).seconds > 0


def test_images_of_any_size():
    def function(x):
        return (
            F.interpolate(x, scale_factor=1.7, mode="bilinear"),
            F.interpolate(x, (25, 300)),
            F.interpolate(x, (x.shape[2] * 2, 5), mode="bilinear", antialias=True),
            F.conv_transpose2d(x, W2, stride=2),
            F.group_norm(x, 3),
            F.layer_norm(x.permute(0, 2, 3, 1), (12,)),
            F.scaled_dot_product_attention(*[x.flatten(2).mT] * 3),
            F.grid_sample(x, GRID, align_corners=True),
        )

    model = relay.compile(function, (IMAGE,), dynamic_shapes=({2: FREE, 3: FREE},))
    for size in ((13, 4), (2, 1500), (31, 47)):
        x = torch.randn(2, 12, *size)
        assert_close(model(x), function(x))


@functools.cache
def suppression():
    def function(boxes, scores, classes):
        return ops.nms(boxes, scores, 0.5), ops.batched_nms(boxes, scores, classes, 0.5)

    count = {0: Dim("count")}
    return function, relay.compile(function, (BOXES, SCORES, CLASSES), dynamic_shapes=[count] * 3)


@pytest.mark.parametrize(
    ("boxes", "scores"),
    [
        (torch.tensor([[0, 0, 2, 1], [0, 0, 1, 1.0]]), torch.tensor([0.9, 0.8])),  # IoU is 0.5
        (BOXES, -1 - SCORES.abs()),
        (BOXES[:0], SCORES[:0]),
        (BOXES.index_fill(0, torch.tensor([3]), math.nan), SCORES),
        (BOXES[:, [0, 1, 0, 1]], SCORES),
    ],
)
def test_corners_of_nms(boxes, scores):
    _, model = suppression()
    classes = torch.zeros(len(boxes), dtype=torch.int64)
    assert_close(model(boxes, scores, classes), (ops.nms(boxes, scores, 0.5),) * 2)


def test_nms_of_50000_boxes_in_90_classes():
    corners, classes = torch.rand(50_000, 2) * 60, torch.randint(90, (50_000,))
    boxes, scores = torch.cat([corners, corners + 40], 1), torch.randperm(50_000).float()
    function, model = suppression()
    assert_close(model(boxes, scores, classes), function(boxes, scores, classes))


def test_roi_pool_rounds_halves_away_from_zero():
    x, rois = torch.arange(32.0).view(2, 1, 4, 4), torch.tensor([[1, 1, 1, 5, 5.0]])
    model = assert_matches_torch(lambda x, rois: ops.roi_pool(x, rois, 1, 0.5), x, rois)
    assert model(x, rois).item() == 31
    with pytest.raises(ValueError, match="roi_pool: box 0 has batch index 2"):
        model(x, rois + 1)


@pytest.mark.parametrize("is_exported", [False, True])
def test_nms_may_keep_one_box(is_exported):
    class Suppress(torch.nn.Module):
        def forward(self, boxes, scores):
            return ops.nms(boxes, scores, 0.5)

    args = BOXES[:1].repeat(5, 1), SCORES[:5]
    module = torch.export.export(Suppress(), args) if is_exported else Suppress()
    assert relay.compile(module, args)(*args).tolist() == [SCORES[:5].argmax()]


def test_sizes_from_data_are_checked_as_they_are_found():
    def function(x, n):
        found = x[x > 0]
        return found[-1], found.squeeze(0), x.topk(n.item()).values, x[n.item() :]

    x, n = torch.tensor([1.0, -2, 3, 4]), torch.tensor(2)
    model = assert_matches_torch(function, x, n)
    for bad, cause in (
        ((-x, n), "squeeze would drop"),
        ((x, -n), "n1 = -2"),
        ((x * 0, n), "n0 = 0"),
    ):
        with pytest.raises(ValueError, match=cause):
            model(*bad)


def test_a_mask_of_an_empty_input():
    model = relay.compile(lambda x: x[x > 0], (SCORES,), dynamic_shapes=({0: Dim("n")},))
    assert model(SCORES[:0]).shape == (0,)


def test_an_image_too_small_for_the_layers_is_refused_with_the_range():
    model = relay.compile(
        lambda x: F.max_pool2d(F.max_pool2d(x, 2), 3), (IMAGE,), dynamic_shapes=({2: Dim("h")},)
    )
    with pytest.raises(ValueError, match="must be at least 6"):
        model(IMAGE[:, :, :1])


def test_bounded_functions_keep_their_bounds():
    x = torch.linspace(-20, 20, 1_000_001)
    model = relay.compile(lambda x: (x.erf(), x.tanh(), x.sigmoid(), F.gelu(x), F.silu(x)), (x,))
    erf, tanh, sigmoid, *gated = model(x)
    assert erf.abs().max() == tanh.abs().max() == sigmoid.max() == 1 and sigmoid.min() > 0
    assert all((y * x >= 0).all() and (y.abs() <= x.abs()).all() for y in gated)


def test_padding_keeps_the_sign_of_zero():
    x = torch.ones(2)
    assert relay.compile(lambda x: 1 / F.pad(x, (1, 0), value=-0.0), (x,))(x)[0] == -math.inf
