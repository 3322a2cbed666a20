"""From a photograph to a model's input, pixel for pixel as the model's own library does it."""

import dataclasses
import json
import math
import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from relay_frontend.vision.pixel_formats import as_shown

_INTERPOLATIONS = {resampling.name.lower(): resampling for resampling in Image.Resampling}
_MODES = {1: "L", 3: "RGB"}
_MAX_SIDE = 16384
_TINY = 1e-30  # a pixel divided by much less would overflow float32


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, multiply by `rescale`, subtract `mean` and divide by `std`.

    `resize` is the shorter side's new length, or (height, width). Where the margins of the crop
    are odd, timm and torchvision "round" its offset, and transformers takes the "floor".
    """

    resize: int | tuple[int, int] | None = None
    interpolation: str = "bilinear"
    crop: tuple[int, int] | None = None
    crop_rounding: str = "round"
    rescale: float = 1 / 255
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        def require(name: str, valid: bool, expected: str) -> None:
            if not valid:
                raise ValueError(
                    f"preprocessing: {name} must be {expected}, got {getattr(self, name)!r}"
                )

        size = f"a length or [height, width], in whole pixels from 1 to {_MAX_SIDE}"
        require(
            "resize", self.resize is None or _is_side(self.resize) or _is_size(self.resize), size
        )
        require("crop", self.crop is None or _is_size(self.crop), size)
        names = sorted(_INTERPOLATIONS)
        require("interpolation", self.interpolation in names, f"one of {', '.join(names)}")
        require("crop_rounding", self.crop_rounding in ("round", "floor"), "round or floor")
        require("rescale", _is_number(self.rescale), "a number")
        require("mean", _are_numbers(self.mean) and len(self.mean) in _MODES, "1 or 3 numbers")
        require(
            "std",
            _are_numbers(self.std)
            and len(self.std) == len(self.mean)
            and all(abs(std) >= _TINY for std in self.std),
            f"{len(self.mean)} numbers other than zero, one for each mean",
        )

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Preprocessing":
        try:
            settings = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"preprocessing: not valid JSON: {error}") from None
        names = [field.name for field in dataclasses.fields(cls)]
        if not isinstance(settings, dict):
            raise ValueError(f"preprocessing: expected an object with keys among {names}")
        if unknown := sorted(settings.keys() - names):
            raise ValueError(f"preprocessing: unknown keys {unknown}; the keys are {names}")
        for name in settings.keys() & {"resize", "crop"}:
            settings[name] = _as_whole(settings[name])
        for name in settings.keys() & {"interpolation", "crop_rounding"}:
            if isinstance(settings[name], str):  # Pillow and torchvision spell them in capitals
                settings[name] = settings[name].strip().lower()
        if _is_side(settings.get("crop")):
            settings["crop"] = [settings["crop"]] * 2
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in settings.items()
        }
        return cls(**values)

    def apply(self, image: Image.Image) -> np.ndarray:
        """`image` as a float32 array of shape (channels, height, width)."""
        image = image.convert(_MODES[len(self.mean)])
        if self.resize is not None:
            image = image.resize(_resized(image, self.resize), _INTERPOLATIONS[self.interpolation])
        if self.crop is not None:
            height, width = self.crop
            top, left = self._offset(image.height - height), self._offset(image.width - width)
            image = image.crop((left, top, left + width, top + height))
        pixels = (np.atleast_3d(np.asarray(image)) * float(self.rescale)).astype(np.float32)
        pixels = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray(pixels.transpose(2, 0, 1))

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
    if resize * longer > _MAX_SIDE**2:
        raise ValueError(f"an image of {image.width}x{image.height} is too narrow to resize")
    return (resize, longer) if image.width <= image.height else (longer, resize)


def _as_whole(value: Any) -> Any:
    """256 for 256.0, which is what a program writes for 224 / 0.875."""
    numbers = value if isinstance(value, list) else [value]
    whole = [int(n) if isinstance(n, float) and n.is_integer() else n for n in numbers]
    return whole if isinstance(value, list) else whole[0]


def _is_side(value: object) -> bool:
    return type(value) is int and 1 <= value <= _MAX_SIDE


def _is_size(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(map(_is_side, value))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e38


def _are_numbers(value: object) -> bool:
    return isinstance(value, tuple) and all(map(_is_number, value))
