"""A photograph as a model's input, and the model's detections back in the photograph's pixels."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from relay_frontend.runtime.signature import TensorInfo
from relay_frontend.vision.frames import frame_of
from relay_frontend.vision.preprocessing import Preprocessing, open_photograph
from schedules.host.atomic_write import atomic_write


@dataclass(frozen=True)
class Photograph:
    image: Image.Image
    preprocessing: Preprocessing | None
    """None for a frame, which the model itself prepares."""
    pixels: np.ndarray
    """The model's input."""

    @classmethod
    def read(
        cls,
        path: Path,
        info: TensorInfo,
        preprocessing: Preprocessing | None,
        for_detector: bool,
        frames: str | None = None,
    ) -> "Photograph":
        if preprocessing is None and not for_detector and not frames:
            raise ValueError(
                f"cannot use {path}: the model has no image preprocessing; "
                "give an .npz or .npy file, or compile it with --preprocess"
            )
        try:
            image = open_photograph(path)
        except UnidentifiedImageError:
            raise ValueError(f"{path} is not an image, an .npz or an .npy file") from None
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror or error}") from None
        except Exception as error:  # each of Pillow's decoders fails in its own way
            raise ValueError(f"cannot read the image {path}: {error}") from error
        if frames:
            return cls(image, None, frame_of(image, frames))
        preprocessing = preprocessing or Preprocessing()  # as torchvision's detectors take it
        if for_detector and preprocessing.crop is None and len(info.shape) >= 3:
            preprocessing = _fitted(preprocessing, image, *info.shape[-2:])
        pixels = preprocessing.apply(image)
        if info.dtype in ("float16", "bfloat16"):
            pixels = pixels.astype(info.dtype)
        return cls(image, preprocessing, pixels if len(info.shape) == pixels.ndim else pixels[None])

    def located(self, found: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Detections in the input's pixels, moved to the photograph's."""
        if self.preprocessing is None:
            return dict(found)
        left, top, right, bottom = self.preprocessing.region(self.image)
        origin, extent = np.array([left, top]), np.array([right - left, bottom - top])
        scale = extent / self.pixels.shape[:-3:-1]
        moved = dict(found)
        boxes = found["boxes"]
        moved["boxes"] = (boxes * np.tile(scale, 2) + np.tile(origin, 2)).astype(boxes.dtype)
        if "keypoints" in found:
            points = moved["keypoints"] = found["keypoints"].copy()
            points[..., :2] = points[..., :2] * scale + origin
        if "masks" in found:
            moved["masks"] = _spread(found["masks"], origin, extent, self.image.size)
        return moved


def check_picture_path(path: Path) -> str:
    """The format that the name asks for."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind is None or kind not in Image.SAVE:
        raise ValueError(f"cannot write {path}: end a picture's name in .png, .jpg or the like")
    return kind


def write_picture(path: Path, picture: Image.Image) -> None:
    with atomic_write(path) as file:
        picture.save(file, check_picture_path(path))


def _fitted(
    preprocessing: Preprocessing, image: Image.Image, height: int | str, width: int | str
) -> Preprocessing:
    """Resize to the sizes that the build has fixed; one that is free keeps the proportions."""
    if isinstance(height, int) and isinstance(width, str):
        width = max(1, round(height * image.width / image.height))
    elif isinstance(width, int) and isinstance(height, str):
        height = max(1, round(width * image.height / image.width))
    if isinstance(height, int) and isinstance(width, int):
        return dataclasses.replace(preprocessing, resize=(height, width))
    return preprocessing


def _spread(
    masks: np.ndarray, origin: np.ndarray, extent: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """`masks` cover a region of a photograph of `size`, and the result covers all of it."""
    if masks.shape[:-3:-1] == size == tuple(extent) and not origin.any():
        return masks
    density = masks.shape[:-3:-1] / extent
    whole = [*(-origin * density), *((size - origin) * density)]
    spread = np.empty((*masks.shape[:-2], size[1], size[0]), masks.dtype)
    for index in np.ndindex(masks.shape[:-2]):
        mask = Image.fromarray(masks[index].astype(np.float32))
        values = np.asarray(
            mask.transform(size, Image.Transform.EXTENT, whole, Image.Resampling.BILINEAR)
        )
        spread[index] = values if masks.dtype.kind == "f" else values.round()
    return spread
