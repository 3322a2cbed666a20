"""What a drawing says of itself, so that it is told from a photograph and from an older drawing."""

import os

from PIL import ExifTags, Image

MAKER = "topi-ext"  # how every stamp begins


def as_exif(stamp: str) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = stamp
    return exif.tobytes()


def of_picture(path: str | os.PathLike[str]) -> str:
    """Empty if it has none."""
    try:
        with Image.open(path) as picture:
            return str(picture.getexif().get(ExifTags.Base.Software, ""))
    except Exception:  # each of Pillow's decoders fails in its own way
        return ""
