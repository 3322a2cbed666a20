"""The preprocessing that is built into a model gives Pillow's levels exactly."""

import numpy as np
import pytest
from PIL import Image

import relay_frontend as relay
from relay_frontend.frames.joining import alone
from relay_frontend.vision.frames import frame_of, image_of
from relay_frontend.vision.preprocessing import Preprocessing

COLOURS = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
GREY = {"mean": (0.5,), "std": (0.25,)}
CASES = {
    "bicubic": Preprocessing(24, "bicubic", (21, 19), **COLOURS),
    "nearest": Preprocessing(39, "nearest", (40, 33), "floor", **GREY),
    "plain": Preprocessing(),
    "bilinear": Preprocessing(20, **COLOURS),
    "lanczos": Preprocessing((17, 40), "lanczos", rescale=1, **GREY),
    "box": Preprocessing(14, "box", (20, 13), "floor"),
    "hamming": Preprocessing((30, 12), "hamming", (33, 9)),
    "crop": Preprocessing(crop=(16, 23), **COLOURS),
}


def images():
    random = np.random.default_rng(0)
    sizes = [(1, 1), (1, 50), (330, 2), (24, 24), (216, 384), (384, 216), (500, 130), (3, 700)]
    for size in [*sizes, *random.integers(1, 130, (150, 2))]:
        yield Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8))


@pytest.mark.parametrize("name", CASES)
def test_a_frame_of_any_size_becomes_what_pillow_makes(name):
    steps = CASES[name]
    order = "bgr" if len(name) % 2 else "rgb"
    model = relay.build(alone(steps, order))
    for image in images():
        np.testing.assert_array_equal(model(frame_of(image, order)), steps.apply(image))

    whole = frame_of(image.resize((90, 70)), order)
    for view in (whole[5:60:2, 7:80], whole[::-1, :, ::-1], whole.transpose(1, 0, 2)):
        np.testing.assert_array_equal(model(view), steps.apply(image_of(view, order)))
    with pytest.raises(ValueError, match="axis 1 of input 'frame' is 0, but must be at least 1"):
        model(whole[:, :0])


def test_a_sliver_is_refused():
    model = relay.build(alone(Preprocessing(512, "nearest", (2, 2)), "rgb"))
    with pytest.raises(ValueError, match="the frame is too narrow to resize"):
        model(np.zeros((1, 1025, 3), np.uint8))


@pytest.mark.skipif(not hasattr(Image.Resampling, "MKS2021"), reason="Pillow lacks the filter")
def test_another_filter_is_refused_by_name():
    with pytest.raises(ValueError, match="cannot resize with the interpolation 'mks2021'"):
        alone(Preprocessing(8, "mks2021"), "rgb")
