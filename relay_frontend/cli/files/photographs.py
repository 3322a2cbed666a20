"""A photograph as a model's input, and the model's detections back in the photograph's pixels."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from relay_frontend.runtime.signature import TensorInfo
from relay_frontend.vision import model_input, stamps
from relay_frontend.vision.frames import frame_of, image_of
from relay_frontend.vision.preprocessing import Preprocessing, open_photograph
from schedules.host.atomic_write import atomic_write


@dataclass(frozen=True)
class Photograph:
    pixels: np.ndarray
    """The model's input."""
    preprocessing: Preprocessing | None
    """None for a frame, which the model itself prepares."""
    size: tuple[int, int]
    _shown: Callable[[], Image.Image]

    @classmethod
    def read(
        cls,
        path: str | Path,
        info: TensorInfo,
        preprocessing: Preprocessing | None,
        for_detector: bool,
        frames: str | None = None,
    ) -> "Photograph":
        check_usable(path, preprocessing, for_detector, frames)
        try:
            image = open_photograph(path)
        except UnidentifiedImageError:
            raise ValueError(f"{path} is not an image, an .npz or an .npy file") from None
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror or error}") from None
        except MemoryError:
            raise MemoryError(f"not enough memory to read {path}") from None
        except Exception as error:  # each of Pillow's decoders fails in its own way
            raise ValueError(f"cannot read the image {path}: {error}") from error
        if frames:
            return cls(frame_of(image, frames), None, image.size, lambda: image)
        return cls.of_image(image, info, preprocessing, for_detector)

    @classmethod
    def of_image(
        cls,
        image: Image.Image,
        info: TensorInfo,
        preprocessing: Preprocessing | None,
        for_detector: bool,
    ) -> "Photograph":
        if for_detector or preprocessing is None:
            preprocessing = model_input.for_detector(preprocessing, image, info.shape)
        pixels = model_input.pixels_of(image, preprocessing, len(info.shape), info.dtype)
        return cls(pixels, preprocessing, image.size, lambda: image)

    @classmethod
    def of_frame(cls, frame: np.ndarray, order: str) -> "Photograph":
        """It is copied into an image only if something asks for that."""
        size = frame.shape[1], frame.shape[0]
        return cls(frame, None, size, functools.cache(lambda: image_of(frame, order)))

    @property
    def image(self) -> Image.Image:
        return self._shown()

    def region(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of what `pixels` show."""
        return self.preprocessing.region(self.image) if self.preprocessing else (0, 0, *self.size)

    def located(self, found: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Detections in the input's pixels, moved to the photograph's."""
        left, top, right, bottom = self.region()
        origin, extent = np.array([left, top]), np.array([right - left, bottom - top])
        moved = dict(found)
        if "masks" in found:
            moved["masks"] = _spread(found["masks"], origin, extent, self.size)
        if self.preprocessing is None:
            return moved
        scale = extent / self.pixels.shape[:-3:-1]
        boxes = found["boxes"]
        moved["boxes"] = (boxes * np.tile(scale, 2) + np.tile(origin, 2)).astype(boxes.dtype)
        if "keypoints" in found:
            points = moved["keypoints"] = found["keypoints"].copy()
            points[..., :2] = points[..., :2] * scale + origin
        return moved


def check_usable(
    path: str | Path, preprocessing: Preprocessing | None, for_detector: bool, frames: str | None
) -> None:
    if preprocessing is None and not for_detector and not frames:
        raise ValueError(
            f"cannot use {path}: the model has no image preprocessing; "
            "give an .npz or .npy file, or compile it with --preprocess"
        )


def check_picture_path(path: Path) -> str:
    """The format that the name asks for."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind is None or kind not in Image.SAVE:
        raise ValueError(f"cannot write {path}: end a picture's name in .png, .jpg or the like")
    return kind


def write_picture(path: Path, picture: Image.Image, stamp: str | None = None) -> None:
    options = {"exif": stamps.as_exif(stamp)} if stamp else {}
    with atomic_write(path) as file:
        picture.save(file, check_picture_path(path), **options)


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
