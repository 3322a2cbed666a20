"""An image as the array that a particular model takes."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from relay_frontend.vision.preprocessing import Preprocessing


def for_detector(
    preprocessing: Preprocessing | None, image: Image.Image, shape: Sequence[int | str]
) -> Preprocessing:
    """Resize to the sizes that the build has fixed; one that is free keeps the proportions."""
    preprocessing = preprocessing or Preprocessing()  # as torchvision's detectors take it
    if preprocessing.crop is not None or len(shape) < 3:
        return preprocessing
    height, width = shape[-2:]
    if isinstance(height, int) and isinstance(width, str):
        width = max(1, round(height * image.width / image.height))
    elif isinstance(width, int) and isinstance(height, str):
        height = max(1, round(width * image.height / image.width))
    if isinstance(height, int) and isinstance(width, int):
        return dataclasses.replace(preprocessing, resize=(height, width))
    return preprocessing


def pixels_of(
    image: Image.Image, preprocessing: Preprocessing, rank: int, dtype: str
) -> np.ndarray:
    """In a batch of one, if an input of that rank has a batch."""
    pixels = preprocessing.apply(image)
    if dtype in ("float16", "bfloat16"):
        pixels = pixels.astype(dtype)
    return pixels if rank == pixels.ndim else pixels[None]
