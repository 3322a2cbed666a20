"""From a photograph to a model's input, pixel for pixel as the model's own library does it."""

import dataclasses
import json
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from PIL import Image

from relay_frontend.vision.pixel_formats import as_shown

_INTERPOLATIONS = {resampling.name.lower(): resampling for resampling in Image.Resampling}
_MODES = {1: "L", 3: "RGB"}
_MAX_SIDE = 16384
MOST_PIXELS = _MAX_SIDE**2  # of a resized image
_TINY = 1e-30  # a pixel divided by much less would overflow float32
_HUGE = 1e38  # float32 holds little more

_Side = Annotated[int, msgspec.Meta(ge=1, le=_MAX_SIDE)]
_Number = Annotated[float, msgspec.Meta(gt=-_HUGE, lt=_HUGE)]
_SIZE = f"a length or [height, width], in whole pixels from 1 to {_MAX_SIDE}"
_EXPECTED = {
    "resize": _SIZE,
    "interpolation": f"one of {', '.join(sorted(_INTERPOLATIONS))}",
    "crop": _SIZE,
    "crop_rounding": "round or floor",
    "rescale": "a number",
    "mean": "1 or 3 numbers",
    "std": "numbers other than zero, one for each mean",
}


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, multiply by `rescale`, subtract `mean` and divide by `std`.

    `resize` is the shorter side's new length, or (height, width). Where the margins of the crop
    are odd, timm and torchvision "round" its offset, and transformers takes the "floor".
    """

    resize: int | tuple[_Side, _Side] | None = None  # `_Side | tuple[...]` crashes msgspec
    interpolation: str = "bilinear"
    crop: tuple[_Side, _Side] | None = None
    crop_rounding: str = "round"
    rescale: _Number = 1 / 255
    mean: tuple[_Number, ...] = (0.0, 0.0, 0.0)
    std: tuple[_Number, ...] = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        # Here and not in `from_json`, since settings also come from the models' libraries.
        for field in dataclasses.fields(self):
            try:
                # By way of JSON, since msgspec refuses a subclass of float, such as NumPy's.
                plain = json.loads(json.dumps(getattr(self, field.name)))
                object.__setattr__(self, field.name, msgspec.convert(plain, field.type))
            except (msgspec.ValidationError, TypeError, RecursionError):
                raise self._refusal(field.name) from None
        if isinstance(self.resize, int) and not 1 <= self.resize <= _MAX_SIDE:
            raise self._refusal("resize")
        if self.interpolation not in _INTERPOLATIONS:
            raise self._refusal("interpolation")
        if self.crop_rounding not in ("round", "floor"):
            raise self._refusal("crop_rounding")
        if len(self.mean) not in _MODES:
            raise self._refusal("mean")
        if len(self.std) != len(self.mean) or min(map(abs, self.std)) < _TINY:
            raise self._refusal("std")

    def _refusal(self, name: str) -> ValueError:
        count = f"{len(self.mean)} " if name == "std" and len(self.mean) in _MODES else ""
        return ValueError(
            f"preprocessing: {name} must be {count}{_EXPECTED[name]}, got {getattr(self, name)!r}"
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> "Preprocessing":
        try:
            settings = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"preprocessing: not valid JSON: {error}") from None
        if not isinstance(settings, dict):
            raise ValueError(f"preprocessing: expected an object with keys among {[*_EXPECTED]}")
        return cls.from_settings(settings)

    @classmethod
    def from_settings(cls, given: Mapping[str, Any]) -> "Preprocessing":
        """From the fields as other programs spell them."""
        settings = dict(given)
        if unknown := sorted(settings.keys() - _EXPECTED):
            raise ValueError(f"preprocessing: unknown keys {unknown}; the keys are {[*_EXPECTED]}")
        for name in settings.keys() & {"resize", "crop"}:
            settings[name] = _as_whole(settings[name])
        for name in settings.keys() & {"interpolation", "crop_rounding"}:
            if isinstance(settings[name], str):  # Pillow and torchvision spell them in capitals
                settings[name] = settings[name].strip().lower()
        side = settings.get("crop")
        if type(side) is int and 1 <= side <= _MAX_SIDE:  # any other is refused as it was typed
            settings["crop"] = [side, side]
        return cls(**settings)

    @property
    def size(self) -> tuple[int, int] | None:
        """The height and width of the result, unless the image decides them."""
        return self.crop or (self.resize if isinstance(self.resize, tuple) else None)

    def apply(self, image: Image.Image) -> np.ndarray:
        """`image` as a float32 array of shape (channels, height, width)."""
        image = image.convert(_MODES[len(self.mean)])
        if self.resize is not None:
            image = image.resize(_resized(image, self.resize), _INTERPOLATIONS[self.interpolation])
        if self.crop is not None:
            height, width = self.crop
            top, left = self._offset(image.height - height), self._offset(image.width - width)
            image = image.crop((left, top, left + width, top + height))
        return self.normalised(np.atleast_3d(np.asarray(image)))

    def normalised(self, levels: np.ndarray) -> np.ndarray:
        """uint8 (height, width, channels) as float32 (channels, height, width)."""
        pixels = (levels * self.rescale).astype(np.float32)
        pixels = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray(pixels.transpose(2, 0, 1))

    def levels(self, pixels: np.ndarray) -> np.ndarray:
        """The inverse of `normalised`, as floats that are neither rounded nor clipped."""
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return (pixels.transpose(1, 2, 0).astype(np.float32) * std + mean) / self.rescale

    def region(self, image: Image.Image) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of what `apply` shows of `image`, in its pixels."""
        if self.crop is None:
            return 0, 0, image.width, image.height
        width, height = image.size if self.resize is None else _resized(image, self.resize)
        top, left = self._offset(height - self.crop[0]), self._offset(width - self.crop[1])
        x, y = image.width / width, image.height / height
        return left * x, top * y, (left + self.crop[1]) * x, (top + self.crop[0]) * y

    def _offset(self, margin: int) -> int:
        if self.crop_rounding == "floor":
            return margin // 2
        # A crop larger than the image pads it, and torchvision puts the odd pixel last.
        return round(margin / 2) if margin >= 0 else math.trunc(margin / 2)


def open_photograph(path: str | os.PathLike[str]) -> Image.Image:
    """The photograph at `path`: upright, over white, and with 8 bits a channel."""
    try:
        # Pillow warns from half its limit, which a phone's camera passes.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            with Image.open(path) as stored:
                return as_shown(stored)
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise ValueError(f"it has more than {limit:,} pixels; scale it down first") from None


def _resized(image: Image.Image, resize: int | tuple[int, int]) -> tuple[int, int]:
    """The new width and height."""
    if isinstance(resize, tuple):
        return resize[1], resize[0]
    longer = int(resize * max(image.size) / min(image.size))
    if resize * longer > MOST_PIXELS:
        raise ValueError(f"an image of {image.width}x{image.height} is too narrow to resize")
    return (resize, longer) if image.width <= image.height else (longer, resize)


def _as_whole(value: Any) -> Any:
    """256 for 256.0, which is what a program writes for 224 / 0.875."""
    numbers = value if isinstance(value, list) else [value]
    whole = [int(n) if isinstance(n, float) and n.is_integer() else n for n in numbers]
    return whole if isinstance(value, list) else whole[0]
