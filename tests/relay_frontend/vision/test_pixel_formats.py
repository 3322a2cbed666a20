"""An image file gives the picture that a viewer shows, or a message."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from relay_frontend.vision.preprocessing import open_photograph

TONES = np.arange(256).reshape(8, 32)


def grey(path):
    return np.asarray(open_photograph(path).convert("L"))


def png(depth, colour_type, row, **chunks):
    """One row of two pixels. Pillow cannot write every kind."""
    header = struct.pack(">IIBBBBB", 2, 1, depth, colour_type, 0, 0, 0)
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"\0" + row), "IEND": b""}
    bodies = [name.encode() + data for name, data in chunks.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
        for body in bodies
    )


TRANSPARENT_THEN_BLACK = {
    "RGBA": png(8, 6, bytes(7) + b"\xff"),
    "RGBA, 16 bits": png(16, 6, bytes(14) + b"\xff\xff"),
    "grey and alpha": png(8, 4, b"\0\0\0\xff"),
    "grey and alpha, 16 bits": png(16, 4, bytes(6) + b"\xff\xff"),
    "palette": png(8, 3, b"\0\1", PLTE=bytes(6), tRNS=b"\0"),
    "palette with alphas": png(8, 3, b"\0\1", PLTE=bytes(9), tRNS=b"\0\xff\x80"),
    "RGB key": png(8, 2, b"\0\0\7\0\0\0", tRNS=b"\0\0\0\0\0\7"),
    "RGB key, 16 bits": png(16, 2, b"\x12\xf4" * 3 + bytes(6), tRNS=b"\x12\xf4" * 3),
    "grey key": png(8, 0, b"\7\0", tRNS=b"\0\7"),
    "grey key, 2 bits": png(2, 0, b"\x40", tRNS=b"\0\1"),
    "grey key, 4 bits": png(4, 0, b"\x30", tRNS=b"\0\3"),
    "grey key, 16 bits": png(16, 0, b"\x12\x34\0\0", tRNS=b"\x12\x34"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", TRANSPARENT_THEN_BLACK)
def test_a_drawing_lies_over_white(tmp_path, kind):
    (path := tmp_path / "drawing.png").write_bytes(TRANSPARENT_THEN_BLACK[kind])
    assert grey(path).tolist() == [[255, 0]]


@pytest.mark.parametrize(("dtype", "black"), [("uint16", 65535), ("float32", 1)])
def test_a_tiff_whose_zero_is_white(tmp_path, dtype, black):
    image = Image.fromarray(np.array([[0, black]], dtype))
    image.save(tmp_path / "scan.tiff", tiffinfo={ExifTags.Base.PhotometricInterpretation: 0})
    assert grey(tmp_path / "scan.tiff").tolist() == [[255, 0]]


@pytest.mark.parametrize("name", ["veil.png", "veil.tiff", "veil.webp"])
def test_partial_transparency_is_blended(tmp_path, name):
    Image.new("RGBA", (1, 1), (255, 0, 100, 51)).save(tmp_path / name, lossless=True)
    assert open_photograph(tmp_path / name).getpixel((0, 0)) == (255, 204, 224)


@pytest.mark.parametrize(
    ("dtype", "white"), [("float32", 1), ("float32", 255), ("int32", 255), ("int32", 65535)]
)
def test_32_bit_grey_keeps_its_tones(tmp_path, dtype, white):
    Image.fromarray((TONES * white / 255).astype(dtype)).save(tmp_path / "grey.tiff")
    np.testing.assert_array_equal(grey(tmp_path / "grey.tiff"), TONES)


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [
        *(("float32", *ends) for ends in [(-1, 1), (0, 2.5), (0, 4000), (0, np.nan), (0, np.inf)]),
        *(("int32", *ends) for ends in [(0, 1), (0, 4095), (-5, 200), (0, 100_000)]),
        ("uint16", 0, 255),
    ],
)
def test_a_range_that_could_mean_anything_is_refused(tmp_path, dtype, least, most):
    Image.fromarray(np.array([[least, most]], dtype)).save(tmp_path / "grey.tiff")
    with pytest.raises(ValueError, match=f"its values run from .* to {most:g}, .*npy"):
        open_photograph(tmp_path / "grey.tiff")


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tiff", "turned.webp"])
def test_every_orientation_is_pillows(tmp_path, name):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(TONES.astype(np.uint8)).convert("RGB").save(tmp_path / name, exif=exif)
        with Image.open(tmp_path / name) as stored:
            expected = ImageOps.exif_transpose(stored)
        np.testing.assert_array_equal(open_photograph(tmp_path / name), expected)


BYTE, TEXT, SHORT, LONG, FLOAT = 1, 2, 3, 4, 11
TURNED = (ExifTags.Base.Orientation, SHORT, 1, b"\6")


@pytest.mark.parametrize(
    "tags",
    [
        [TURNED, (ExifTags.Base.XResolution, TEXT, 3, b"72")],
        [TURNED, (ExifTags.Base.ResolutionUnit, TEXT, 3, b"in")],
        [(ExifTags.Base.Make, FLOAT, 1, b"\0\0\x80\x3f"), TURNED],
        [TURNED, (ExifTags.IFD.GPSInfo, TEXT, 2, b"x")],
        [(ExifTags.Base.Orientation, TEXT, 2, b"6")],
        [(ExifTags.Base.Orientation, BYTE, 1, b"\6")],
        [(ExifTags.Base.Orientation, LONG, 1, b"\6")],
    ],
)
def test_a_tag_of_the_wrong_type_does_not_matter(tmp_path, tags):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)
    image = Image.fromarray(TONES.astype(np.uint8))
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(grey(tmp_path / "a.jpg"), TONES, atol=2)


@pytest.mark.filterwarnings("error")
def test_the_limit_of_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    Image.new("L", (1000, 1)).save(tmp_path / "most.png")
    Image.new("L", (1001, 1)).save(tmp_path / "more.png")
    assert open_photograph(tmp_path / "most.png").size == (1000, 1)
    with pytest.raises(ValueError, match="more than 1,000 pixels; scale it down"):
        open_photograph(tmp_path / "more.png")
