"""Whatever an image file stores, as the upright, opaque, 8-bit picture that a viewer shows."""

import contextlib
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

_UPRIGHTING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow brings these PNG samples to 8 bits, but leaves the transparent colour as it is stored.
_KEY_SCALES = {"L;2": 255 / 3, "L;4": 255 / 15, "RGB;16B": 1 / 256}
# A range is taken to be the file's only if its brightest pixel reaches this part of it.
_DIMMEST = 1 / 8
_WHITE_IS_ZERO = 0  # in a TIFF. Pillow heeds it only up to 8 bits.


def as_shown(stored: ImageFile.ImageFile) -> Image.Image:
    """A new image, from one that has been opened and not yet loaded."""
    key_scale = _KEY_SCALES.get(str(stored.tile[0][3]), 1) if stored.format == "PNG" else 1
    stored.load()  # which turns a TIFF upright
    is_deep = stored.mode == "F" or stored.mode.startswith("I")
    image = _in_8_bits(stored) if is_deep else stored.copy()
    tags = getattr(stored, "tag_v2", {})
    if is_deep and tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        image = ImageOps.invert(image)
    if (alpha := _alpha(stored, key_scale)) is not None:
        colours = image
        image = Image.new("RGB", image.size, "white")
        colours.info.clear()
        image.paste(colours.convert("RGB"), mask=alpha)
    turn = _UPRIGHTING.get(_orientation(stored))
    return image if turn is None else image.transpose(turn)


def _orientation(stored: Image.Image) -> int:
    """Pillow's `exif_transpose` writes every tag again, and fails on one of the wrong type."""
    try:
        value = stored.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception as error:  # damaged EXIF fails in any of many readers
        warnings.warn(f"the image is taken as upright: its EXIF is damaged ({error})", stacklevel=1)
        return 1
    with contextlib.suppress(ValueError, TypeError, IndexError, OverflowError):
        return int(value[0] if isinstance(value, tuple | bytes) else value)
    return 1


def _alpha(stored: Image.Image, key_scale: float) -> Image.Image | None:
    """From a band, a palette, or the one colour that stands for transparent."""
    key = stored.info.get("transparency")
    if "A" in stored.getbands() and stored.mode != "LAB":
        return stored.getchannel("A")
    if stored.mode == "P" or (stored.mode == "1" and key is not None):
        return stored.convert("RGBA").getchannel("A")
    if key is None:
        return None
    is_seen = np.atleast_3d(np.asarray(stored)) != np.floor(np.multiply(key, key_scale))
    return Image.fromarray(is_seen.any(axis=2) * np.uint8(255))


def _in_8_bits(stored: Image.Image) -> Image.Image:
    """Of grey in 16 or 32 bits, which Pillow's conversions would clip."""
    values = np.asarray(stored)
    least, most = values.min(), values.max()
    white = _white(stored, most)
    if white is not None and stored.mode == "F" and least * 255 / white > -0.5:
        return Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if white is not None and least >= 0:
        return Image.fromarray((values >> (white.bit_length() - 8)).astype(np.uint8))
    raise ValueError(
        f"its values run from {least:g} to {most:g}, which does not show what stands for black "
        "and for white; save it with 8 bits, or give the model's input as an .npy file"
    )


def _white(stored: Image.Image, most: float) -> int | None:
    """The value that stands for white, where the format or the brightest pixel tells it."""
    if stored.mode == "F":
        if most * 255 < 255.5:
            return 1
        return 255 if 255 * _DIMMEST <= most < 255.5 else None
    bits = stored.tag_v2[ExifTags.Base.BitsPerSample][0] if hasattr(stored, "tag_v2") else 16
    if bits <= 16 and (stored.mode != "I" or stored.format in ("PNG", "PPM")):
        # Bytes that were only widened would all be black.
        return None if 0 < most < 1 << (bits - 8) else (1 << bits) - 1
    if most <= 255:
        return None if most == 1 else 255
    return 0xFFFF if 0xFFFF * _DIMMEST <= most <= 0xFFFF and bits == 32 else None
