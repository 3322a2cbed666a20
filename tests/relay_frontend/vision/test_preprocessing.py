import dataclasses
import json

import numpy as np
import pytest
import skimage.data
import timm
import torchvision
import transformers
from PIL import ExifTags, Image

from relay_frontend.pytorch.sources import library_preprocessing
from relay_frontend.vision.preprocessing import Preprocessing, open_photograph

CAT = Image.fromarray(skimage.data.chelsea())
# Each remainder of a margin by four rounds in its own way.
PHOTOS = [CAT.crop((0, 0, width, 256)) for width in (256, 257, 258, 259, 451, 90)]
PHOTOS += [CAT.convert(mode) for mode in ("L", "P", "RGBA", "CMYK")]


def assert_same_pixels(preprocessing, transform):
    assert Preprocessing.from_json(json.dumps(dataclasses.asdict(preprocessing))) == preprocessing
    for photo in PHOTOS:
        expected = np.asarray(transform(photo.convert("RGB")))
        np.testing.assert_array_equal(preprocessing.apply(photo), expected, strict=True)


@pytest.mark.parametrize("changes", [{}, {"crop_pct": 0.875}, {"crop_mode": "squash"}])
def test_timm(changes):
    model = timm.create_model("resnet10t", pretrained_cfg_overlay=changes)
    preprocessing, labels = library_preprocessing.of_timm(model)
    config = timm.data.resolve_model_data_config(model)
    assert_same_pixels(preprocessing, timm.data.create_transform(**config))
    assert labels[281] == "tabby, tabby cat"


@pytest.mark.parametrize(
    ("names", "descriptions", "expected"),
    [
        ({"2": "bird", "0": "cat", "1": "dog"}, None, ("cat", "dog", "bird")),
        ({1: "dog"}, None, ("0", "dog", "2")),
        (["n1", "n2", "n3"], {"n3": "bird", "n1": "cat"}, ("cat", "n2", "bird")),
        ({"0": "n1", "1": "n2", "2": "n3"}, {"n2": "dog"}, ("n1", "dog", "n3")),
        (None, {"0": "cat", "1": "dog", "2": "bird"}, ("cat", "dog", "bird")),
    ],
)
def test_timms_own_class_names(names, descriptions, expected):
    overlay = {"label_names": names, "label_descriptions": descriptions, "num_classes": 3}
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=overlay)
    assert library_preprocessing.of_timm(model)[1] == expected


@pytest.mark.parametrize(
    "name", ["resnet50", "efficientnet_b1", "swin_t", "fcn_resnet50", "fasterrcnn_resnet50_fpn"]
)
def test_torchvision(name):
    weights = torchvision.models.get_model_weights(name).DEFAULT
    preprocessing, labels = library_preprocessing.of_torchvision(weights)
    assert_same_pixels(preprocessing, weights.transforms())
    assert list(labels) == weights.meta["categories"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {}),
        ("DeiT", {}),
        ("CLIP", {}),
        ("ConvNext", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
    ],
)
def test_transformers(name, settings, tmp_path):
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    processor.save_pretrained(tmp_path)
    config = transformers.ViTConfig(id2label={1: "dog", 0: "cat"})
    preprocessing, labels = library_preprocessing.of_transformers(str(tmp_path), config)
    assert_same_pixels(preprocessing, lambda photo: processor(photo).pixel_values[0])
    assert labels == ("cat", "dog")


def test_pixels_that_cannot_be_reproduced_are_not_guessed(tmp_path):
    transformers.LevitImageProcessorPil().save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="cannot reproduce the pixels of Levit"):
        found, _ = library_preprocessing.of_transformers(str(tmp_path), transformers.ViTConfig())
    assert found is None


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    CAT.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "cat.png", exif=exif)
    grey = Preprocessing(mean=(0.5,), std=(2.0,))
    assert grey.apply(CAT).shape == (1, 300, 451)
    upright = open_photograph(tmp_path / "cat.png")
    np.testing.assert_array_equal(grey.apply(upright), grey.apply(CAT))


@pytest.mark.parametrize("name", ["cat.png", "cat.tiff", "cat.pgm"])
def test_16_bit_grey_keeps_its_tones(tmp_path, name):
    grey = np.asarray(CAT.convert("L"))
    dtype = np.int32 if name == "cat.pgm" else np.uint16  # from which every Pillow writes 16 bits
    Image.fromarray(grey.astype(dtype) * 257).save(tmp_path / name)
    np.testing.assert_array_equal(open_photograph(tmp_path / name), grey)


@pytest.mark.parametrize(
    ("settings", "region"),
    [
        ({"resize": 64}, (0, 0, 400, 200)),
        ({"resize": 100, "crop": (50, 100)}, (100, 50, 300, 150)),
        ({"crop": (300, 100)}, (150, -50, 250, 250)),
    ],
)
def test_the_region_that_the_input_shows(settings, region):
    assert Preprocessing(**settings).region(Image.new("RGB", (400, 200))) == region


def test_settings_as_other_programs_write_them():
    text = '{"resize": 256.0, "crop": [224.0, 200], "interpolation": "BICUBIC"}'
    assert Preprocessing.from_json(text) == Preprocessing(256, "bicubic", (224, 200))
    assert Preprocessing(mean=tuple(np.zeros(3)), std=[1, 1, 1]) == Preprocessing()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "expected an object"),
        ('{"size": 3}', r"unknown keys \['size'\]"),
        ('{"resize": 0}', "resize must be .* got 0"),
        ('{"resize": 255.5}', "resize must be .* got 255.5"),
        ('{"crop": [1, 2, 3]}', "crop must be"),
        ('{"interpolation": "cubic"}', "one of bicubic, .* got 'cubic'"),
        ('{"mean": [0, NaN, 0]}', "mean must be"),
        ('{"std": [1, 0, 1]}', "std must be 3 numbers other than zero"),
        ('{"mean": [0, 0, 0], "std": 1}', "std must be 3 numbers .* got 1$"),
        ('{"crop": true}', "crop must be .* got True$"),
        ('{"crop": 0}', "crop must be .* got 0$"),
        ('{"crop": 20000}', "crop must be .* got 20000$"),
        pytest.param(f'{{"rescale": {10**400}}}', "rescale must be a number", id="400 digits"),
    ],
)
def test_bad_settings_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        Preprocessing.from_json(text)
