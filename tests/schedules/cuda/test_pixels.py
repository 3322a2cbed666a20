"""Resizing of uint8 images on the GPU."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import relay_frontend as relay
from relay_frontend.frames.joining import alone
from relay_frontend.vision.frames import frame_of
from relay_frontend.vision.preprocessing import Preprocessing
from tests.schedules.cuda import jobs
from tests.schedules.cuda.kernels import assert_on_gpu
from topi_ext.nn.pixels.tensors import resize_bytes


@pytest.mark.parametrize("antialias", [False, True])
def test_interpolate(gpu, antialias):
    torch.manual_seed(0)
    assert_on_gpu(
        gpu,
        lambda x: resize_bytes(x, (7, 12), "cubic", antialias=antialias),
        lambda x: F.interpolate(x, (7, 12), mode="bicubic", antialias=antialias),
        torch.randint(256, (1, 2, 35, 9), dtype=torch.uint8),
        shapes=[(1, 2, "height", "width")],
    )


@pytest.mark.parametrize("interpolation", ["lanczos", "nearest"])
def test_frames(gpu, tmp_path, interpolation):
    steps = Preprocessing(21, interpolation, (19, 70))
    with gpu.compiling():
        relay.build(alone(steps, "bgr"), gpu.target).save(tmp_path / "model.tvm")
    random = np.random.default_rng(0)
    sizes = ((24, 80), (70, 28), (26, 130), (6, 20))
    images = [Image.fromarray(random.integers(0, 256, (*n, 3), np.uint8)) for n in sizes]
    calls = [[frame_of(image, "bgr")] for image in images]
    for image, got in zip(images, gpu.run(jobs.call_model, tmp_path / "model.tvm", calls)):
        np.testing.assert_array_equal(got, steps.apply(image))
