"""One model serves a pipeline of torchvision's transforms, whatever the image's proportions."""

import pytest
import torch
from torch.export import Dim
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import relay_frontend as relay

MEAN, STD = (0.4, 0.5, 0.6), (0.5, 0.25, 0.3)
BICUBIC = v1.InterpolationMode.BICUBIC
LEVEL = 1.01 / 255 / 0.224  # v1 rounds floats to uint8, so their last bit may show

# Each has its input's dtype and leading sizes, and how far its values may be off.
PIPELINES = {
    "v2": (
        v2.Compose(
            [
                v2.ToImage(),
                v2.Resize(20, max_size=33),
                v2.CenterCrop((17, 24)),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD),
            ]
        ),
        torch.uint8,
        (3,),
        1e-5,
    ),
    "v1": (
        v1.Compose(
            [
                v1.ConvertImageDtype(torch.float32),
                v1.Resize(20, BICUBIC, max_size=33),
                v1.CenterCrop(19),
                v1.Normalize(MEAN, STD),
            ]
        ),
        torch.uint8,
        (2, 3),
        1e-4,
    ),
    "classifier": (models.ResNet50_Weights.DEFAULT.transforms(), torch.uint8, (3,), LEVEL),
    "segmenter": (
        models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms(),
        torch.float32,
        (1, 3),
        2e-3,
    ),
    "longer": (v2.Resize(None, BICUBIC, 30), torch.uint8, (2, 1, 3), 0),
    "nearest": (v2.Resize(9, v2.InterpolationMode.NEAREST), torch.int64, (1,), 0),
    "pair": (v1.Compose([v1.CenterCrop((21, 30)), v1.Resize((8, 9))]), torch.float32, (3,), 1e-5),
}
SIZES = [(40, 30), (30, 40), (20, 20), (20, 31), (33, 12), (11, 90), (19, 24), (1, 1), (232, 235)]


def image(shape, dtype):
    return torch.rand(shape) if dtype.is_floating_point else torch.randint(256, shape, dtype=dtype)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_takes_portrait_and_landscape(name):
    pipeline, dtype, outer, tolerance = PIPELINES[name]
    torch.manual_seed(0)
    own_code = v1.functional.resize.__code__
    dims = ({len(outer): Dim("height"), len(outer) + 1: Dim("width")},)
    model = relay.compile(pipeline, (image((*outer, 48, 64), dtype),), dynamic_shapes=dims)
    assert v1.functional.resize.__code__ is own_code
    for size in SIZES:
        x = image((*outer, *size), dtype)
        got, want = model(x), pipeline(x).as_subclass(torch.Tensor)
        torch.testing.assert_close(got, want, rtol=0, atol=tolerance)
        assert ((got - want).abs() > 2e-3).float().mean() < 0.01


def test_a_dtype_by_type_is_refused():
    dtypes = {tv_tensors.Image: torch.float32, "others": None}
    pipeline = v2.Compose([v2.ToImage(), v2.ToDtype(dtypes, scale=True)])
    with pytest.raises(ValueError, match="give ToDtype one dtype"):
        relay.compile(pipeline, (image((3, 4, 4), torch.uint8),))
