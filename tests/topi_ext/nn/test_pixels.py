"""Resized uint8 images have PyTorch's very levels."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from torch.export import Dim

import relay_frontend as relay
from tests import onnx_models
from tests.helpers import assert_close, assert_matches_torch

OPTIONS = {
    "bilinear": dict(size=(19, 23), mode="bilinear"),
    "bicubic-antialias": dict(size=(11, 37), mode="bicubic", antialias=True),
    "bicubic": dict(size=(35, 12), mode="bicubic"),
    "bilinear-antialias": dict(scale_factor=(0.6, 1.02), mode="bilinear", antialias=True),
    "corners": dict(size=(1, 14), mode="bilinear", align_corners=True),
    "corners-antialias": dict(size=(9, 14), mode="bicubic", align_corners=True, antialias=True),
    "scaled": dict(scale_factor=(1.03, 0.7), mode="bicubic"),
    "nearest": dict(size=(19, 23), mode="nearest"),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_interpolate(name):
    def resize(x):
        return F.interpolate(x.permute(0, 3, 1, 2) if len(name) % 2 else x, **OPTIONS[name])

    def image(height, width):
        shape = (2, height, width, 3) if len(name) % 2 else (2, 3, height, width)
        return torch.randint(256, shape, dtype=torch.uint8)

    torch.manual_seed(0)
    first = 1 if len(name) % 2 else 2
    dims = ({first: Dim("height"), first + 1: Dim("width")},)
    model = relay.compile(resize, (image(40, 50),), dynamic_shapes=dims)
    for size in [(2, 2), (19, 23), (11, 9), (200, 3), *torch.randint(2, 90, (100, 2)).tolist()]:
        x = image(*size)
        assert torch.equal(model(x), resize(x)), size


@pytest.mark.skipif(not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"), reason="an older torch")
def test_lanczos():
    def resize(x):
        return [F.interpolate(y, (7, 40), mode="lanczos", antialias=True) for y in (x, x.float())]

    torch.manual_seed(0)
    assert_matches_torch(resize, torch.randint(256, (1, 2, 23, 17), dtype=torch.uint8))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", 'mode = "linear"'),
        ("uint8", 'mode = "cubic", antialias = 1'),
        ("int8", 'mode = "cubic"'),
        ("float32", 'mode = "linear", antialias = 1, exclude_outside = 1'),
    ],
)
def test_onnx_resizes_as_its_standard_says(dtype, options):
    kind = dtype.removesuffix("32")
    head = f"g ({kind}[1, 2, h, w] x) => ({kind}[1, 2, 7, 9] y)"
    text = f"{head} {{ y = Resize <{options}> (x, , , s) }}"
    graph = onnx_models.parsed(text, 19, s=np.array([1, 2, 7, 9]))
    model = relay.compile(graph)
    for size in ((20, 5), (6, 31)):
        x = np.random.default_rng(0).integers(0, 256, (1, 2, *size)).astype(dtype)
        got, (want,) = model(x), ReferenceEvaluator(graph).run(None, {"x": x})
        if dtype == "float32":
            assert_close(got, want)
        else:  # a float that lies halfway may round either way
            assert got.dtype == want.dtype and np.abs(got.astype(int) - want).max() <= 1
            assert np.mean(got != want) < 0.05
