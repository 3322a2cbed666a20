from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from relay_frontend.cli import main
from relay_frontend.vision.drawing import draw
from tests.relay_frontend.cli.test_commands import without_torch

GREY, BOX = 40, (60, 50, 140, 110)


class Bright(torch.nn.Module):
    """Finds the bright part of an image, if it has one, with its centre as a keypoint."""

    class_names = ("nothing", "lamp")

    def forward(self, image):
        mask = (image.mean(0) > 0.55).float()
        columns, rows = mask.amax(0), mask.amax(1)
        corner = torch.stack([columns.argmax(), rows.argmax()]).float()
        size = torch.stack([columns.sum(), rows.sum()])
        found = {
            "boxes": torch.cat([corner, corner + size]),
            "labels": mask.max().long(),
            "scores": mask.max() * 0.75,
            "masks": mask[None],
            "keypoints": torch.cat([corner + size / 2, torch.ones(1)])[None],
        }
        kept = (found["scores"][None] > 0).nonzero()[:, 0]
        return [{key: value[None][kept] for key, value in found.items()}]


def photograph():
    image = Image.new("RGB", (200, 160), (GREY,) * 3)
    image.paste("white", BOX)
    return image


def run(*arguments):
    assert main(["run", *arguments]) == 0


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("detections"))
        photograph().save("lamp.png")
        Path("crop.json").write_text('{"resize": 80, "crop": [60, 80]}')
        Path("half.json").write_text('{"resize": 80}')
        np.save("empty.npy", np.zeros((3, 0, 9), np.float32))
        for options in (
            ["image:[3,?,?]", "-o", "any.tvm"],
            ["image:[3,?,?]", "-o", "half.tvm", "--preprocess", "half.json"],
            ["image:[3,80,50]", "-o", "fixed.tvm"],
            ["image:[3,60,80]", "-o", "crop.tvm", "--preprocess", "crop.json"],
        ):
            assert main(["compile", f"{__name__}:Bright", "--input-shapes", *options]) == 0
        yield


@pytest.mark.parametrize("model", ["any.tvm", "half.tvm", "fixed.tvm", "crop.tvm"])
def test_results_are_in_the_photographs_pixels(model, capsys):
    run(model, "-i", "lamp.png", "-o", "out.npz", "--draw", "out.png", "--print-top")
    saved = {name.removeprefix("output_0_"): value for name, value in np.load("out.npz").items()}
    assert saved["boxes"].tolist() == [list(BOX)]
    assert saved["keypoints"].tolist() == [[[100, 80, 1]]]
    assert Image.fromarray(saved["masks"][0, 0] > 0.5).getbbox() == BOX
    drew, _, best = capsys.readouterr().out.splitlines()
    assert drew == "wrote out.png: 1 of 1 detections score at least 0.5"
    assert best.split() == ["0.7500", "60.0", "50.0", "140.0", "110.0", "lamp"]

    picture = Image.open("out.png")
    edge, keypoint, mask = (picture.getpixel(at) for at in [(60, 80), (100, 80), (80, 100)])
    assert picture.size == (200, 160) and picture.getpixel((20, 140)) == (GREY,) * 3
    assert edge == keypoint and edge[2] < mask[2] < 255
    caption = np.asarray(picture.crop((62, 38, 110, 48)))
    assert caption.max() == 255 and caption.min() < GREY


@pytest.mark.parametrize("kind", ["L", "LA", "RGBA", "P", "16-bit", "rotated"])
def test_every_kind_of_photograph_gives_the_same_picture(kind):
    image, exif = photograph(), Image.Exif()
    if kind == "16-bit":
        image = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    elif kind == "rotated":
        image, exif[ExifTags.Base.Orientation] = image.transpose(Image.Transpose.ROTATE_90), 6
    else:
        image = image.convert(kind, palette=Image.Palette.ADAPTIVE)
    image.save("kind.png", exif=exif)
    run("any.tvm", "-i", "kind.png", "--draw", "out.png")
    run("any.tvm", "-i", "lamp.png", "--draw", "expected.png")
    np.testing.assert_array_equal(Image.open("out.png"), Image.open("expected.png"))
    assert not Image.open("out.png").getexif()


def test_nothing_found_gives_the_plain_picture():
    Image.new("RGB", (30, 20), (GREY,) * 3).save("dark.png")
    for name, options in [("dark.png", []), ("lamp.png", ["--min-score", "0.8"])]:
        run("fixed.tvm", "-i", name, "--draw", "out.png", "-o", "out.npz", *options)
        np.testing.assert_array_equal(Image.open("out.png"), Image.open(name))


def test_drawing_timing_and_profiling_need_no_torch():
    options = ["--draw", "out.jpg", "--print-time", "--profile"]
    result = without_torch("run", "any.tvm", "-i", "lamp.png", *options)
    assert "ms a call" in result.stdout, result.stderr
    assert Image.open("out.jpg").format == "JPEG"


def test_wild_boxes_and_unknown_classes_are_drawn_within_the_picture():
    boxes = np.array([[150, 120, 20, 30], [-1e30, 0, 1e30, 1e30], [np.nan, 0, 5, 5]], np.float32)
    found = {"boxes": boxes, "labels": np.array([7, -1, 0]), "scores": np.ones(3)}
    picture = draw(photograph(), found, ["lamp"])
    assert (GREY,) * 3 not in [picture.getpixel(at) for at in [(20, 80), (199, 80), (100, 159)]]


def test_verify_counts_the_detections(capsys):
    assert main(["verify", f"{__name__}:Bright", "--input-shapes", "image:[3,80,50]"]) == 0
    assert "100% of the detections agree" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-i", "empty.npy"], "axis 1 of input 'image'"),
        (["-i", "x.npy", "--draw", "out.png"], "--draw needs a photograph"),
        (["-i", "lamp.png", "--draw", "out"], "end a picture's name in .png"),
        (["-i", "lamp.png", "--draw", "absent/out.png"], "cannot write absent/out.png"),
    ],
)
def test_an_error_is_one_line(capsys, options, message):
    assert main(["run", "any.tvm", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_keypoint_that_is_unlikely_is_not_drawn():
    found = {"boxes": np.zeros((1, 4)), "labels": np.ones(1), "scores": np.ones(1)}
    picture = draw(
        photograph(), found | {"keypoints": np.array([[[20, 99, 0.4], [40, 99, 0.6]]])}, []
    )
    assert [picture.getpixel((x, 99)) == (GREY,) * 3 for x in (20, 40)] == [True, False]
