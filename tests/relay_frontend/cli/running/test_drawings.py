import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from relay_frontend.cli import main
from relay_frontend.vision.drawing import as_picture, draw_map
from relay_frontend.vision.maps import Map
from relay_frontend.vision.video_formats import WRITTEN
from tests.relay_frontend.cli.running.samples import album, flashes, photograph, refusal, run, video
from tests.relay_frontend.cli.test_detections import photograph as lamp


def files_in(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


def test_names_that_are_alike_do_not_collide():
    names = ["a/x.png", "a/x.jpg", "a/x.gif", "a/x.gif.png", "a/sub/x.png", "b/x.png"]
    for width, name in enumerate(names, 10):
        photograph(name, size=(width, 9))
    video("a/x.ts", flashes(9))
    run("lamps", "a", "b/x.png", "--draw", "out")
    drawn = [name.replace("x.gif", "x.gif.png.png") if name == names[2] else name for name in names]
    assert files_in("out") == {*drawn, "a/x.ts.mp4"}
    assert [Image.open(f"out/{name}").width for name in drawn] == list(range(10, 16))


def test_a_folder_gets_what_one_photograph_gets_even_if_it_is_asked_for_later():
    album(1)
    lamp().save("in/lamp.png")
    assert main(["run", "lamps.tvm", "-i", "in/lamp.png", "--draw", "one.png"]) == 0
    lines = run("lamps", "in")
    assert run("lamps", "in", "--draw", "out") == lines
    assert run("lamps", "in/lamp.png", "--draw", "two.png") == lines
    for name in ("out/lamp.png", "two.png"):
        np.testing.assert_array_equal(Image.open(name), Image.open("one.png"))


@pytest.mark.parametrize(
    "end", ["jpg", "png", "tif", "webp", "bmp", "mp4", "mov", "mkv", "avi", "webm"]
)
def test_a_folder_loses_only_drawings_and_keeps_none_that_is_stale(capsys, end):
    for folder in ("in", "mine"):
        photograph(f"{folder}/a.png")
        if f".{end}" in WRITTEN:
            video(f"{folder}/b.{end}", flashes(2), codec=WRITTEN[f".{end}"][1])
        else:
            photograph(f"{folder}/b.{end}")
    if end != "bmp":  # whose drawing has another name
        os.remove("mine/a.png")
    assert "no earlier run" in refusal(capsys, "maps.tvm", "-i", "in", "--draw", "mine")

    def drawings():
        return {(path.stat().st_ino, path.read_bytes()) for path in Path("out").iterdir()}

    assert main(["run", "lamps.tvm", "-i", "in", "--draw", "out"]) == 0
    stale = drawings()
    lines = run("maps", "in")
    assert run("maps", "in", "--draw", "out") == lines
    fresh = drawings()
    assert len(fresh) == 2 and not fresh & stale
    run("maps", "in", "--draw", "out")
    assert drawings() == fresh


def test_an_input_that_cannot_be_drawn_keeps_its_line_and_stops_no_other(capsys):
    names = album(3)
    photograph(names[1], size=(20, 1))
    lines = run("blue", "in", "--draw", "out", status=1)
    assert [line["outputs"]["output"]["shape"] for line in lines] == [[16, 20], [1, 20], [16, 20]]
    assert files_in("out") == {"0000.png", "0002.png"}
    assert "not drawn: in/0001.png" in capsys.readouterr().err


def test_drawings_among_the_inputs_never_become_inputs():
    names = album(2)
    for _ in range(2):
        assert [line["input"] for line in run("lamps", "in", "--draw", "in/drawn")] == names


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lamps.tvm -i in --draw in", "among the inputs"),
        ("lamps.tvm -i in --draw in/sub", "among the inputs"),
        ("lamps.tvm -i in/0000.png in/0001.png --draw in", "would replace in/0000.png"),
        ("lamps.tvm -i in --draw links", "would replace in/0001.png"),
        ("lamps.tvm -i in --draw notes", "not a picture"),
        ("lamps.tvm -i in --draw notes/0000.png", "is for one photograph, but there are 3"),
        ("lamps.tvm -i in --draw colours.tvm", "must name a folder"),
        ("lamps.tvm -i v.mp4 --draw v.mp4", "would replace v.mp4"),
        ("lamps.tvm -i v.mp4 --draw .", "would replace v.mp4"),
        ("lamps.tvm -i v.mp4 --draw notes/v.mp4", "not a video"),
        ("lamps.tvm -i v.mp4 --draw out.png", "v.mp4 is none"),
        ("lamps.tvm -i v.mp4 --draw out.wmv", "end a video's name in one of .mp4"),
        ("colours.tvm -i in --draw out -o r.jsonl", "returns a dict of boxes"),
    ],
)
def test_a_bad_place_is_refused(capsys, words, message):
    album(2)
    photograph("in/sub/a.png")
    video("v.mp4", flashes(1))
    for folder in ("notes", "links"):
        os.mkdir(folder)
    for name in ("0000.png", "v.mp4"):
        Path("notes", name).write_text("mine")
    Path("links/0000.png").symlink_to("../in/0001.png")
    assert message in refusal(capsys, *words.split())


def test_a_segmentation_covers_what_the_model_saw(capsys):
    image = Image.new("RGB", (256, 128), (90, 80, 80))
    image.paste((80, 80, 90), (128, 0, 256, 128))
    image.save("a.png")
    assert main(["run", "maps.tvm", "-i", "a.png", "--draw", "out.png"]) == 0
    assert capsys.readouterr().out == "wrote out.png: out, a segmentation with 2 of its classes\n"
    row, plain = np.asarray(Image.open("out.png"))[100], np.asarray(image)[100]
    assert (row != plain).any(axis=1).nonzero()[0].tolist() == list(range(64, 192))
    assert (row[64:128] == row[64]).all() and (row[128:192] == row[128]).all()
    assert np.abs(row[64].astype(int) - row[128]).max() > 40


def test_an_image_is_written_as_it_is_and_has_no_classes(capsys):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    assert main(["run", "negative.tvm", "-i", "a.png", "--draw", "one.png"]) == 0
    assert "give --as-image" in capsys.readouterr().err
    assert main(["run", "negative.tvm", "-i", "a.png", "--draw", "one.png", "--as-image"]) == 0
    (line,) = run("negative", "a.png", "--draw", "out", "--as-image")
    assert "classes" not in line["outputs"]["output"] and "warn" not in capsys.readouterr().err
    for name in ("one.png", "out/a.png"):
        np.testing.assert_array_equal(Image.open(name), 255 - pixels.repeat(2, 1))
    assert "with --as-image, but" in refusal(capsys, "negative.tvm", "-i", "a.png", "-o", "r.jsonl")
    assert "--as-image needs" in refusal(capsys, "colours.tvm", "-i", "a.png", "--as-image")


@pytest.mark.parametrize(
    ("values", "levels"),
    [([np.nan, np.inf, -1, 0.2], [0, 255, 0, 51]), ([-1, 300, 0, 7], [0, 255, 0, 7])],
)
def test_an_image_is_clipped_and_integers_are_levels(values, levels):
    picture = as_picture(np.reshape(values, (1, 2, 2)), None)
    assert np.reshape(picture, (4, 3)).T.tolist() == [levels] * 3


def test_depth_goes_from_dark_to_light(capsys):
    ramp = np.zeros((20, 50, 3), np.uint8)
    ramp[..., 2] = np.arange(100, 200, 2)
    Image.fromarray(ramp).save("a.png")
    assert main(["run", "blue.tvm", "-i", "a.png", "--draw", "out.png"]) == 0
    assert "a map from 100 (dark) to 198 (light)" in capsys.readouterr().out
    grey = np.asarray(Image.open("out.png").convert("L"))[10].astype(int)
    assert (np.diff(grey) > 0).all() and grey[0] < 20 and grey[-1] > 235


@pytest.mark.parametrize(
    ("shape", "dtype", "holds_classes"),
    [
        ((1, 21, 5, 9), "float32", True),
        ((21, 8, 8), "float16", True),
        ((1, 8, 8), "int64", True),
        ((8, 8), "bool", True),
        ((1, 1, 8, 8), "float32", False),
        ((1, 8, 8), "float32", False),
        ((1, 197, 768), "float32", None),
        ((1, 1000, 1, 1), "float32", None),
        ((2, 3, 8, 8), "float32", None),
        ((1, 0, 8, 8), "float32", None),
    ],
)
def test_what_is_a_map(shape, dtype, holds_classes):
    found = Map.of(np.zeros(shape, dtype), (224, 224))
    assert (found and found.holds_classes) == holds_classes


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0, 0, -(1 << 62), True])
def test_any_map_is_drawn_and_only_what_means_nothing_stays_clear(value):
    image = Image.new("RGB", (9, 7), "grey")
    found = Map.of(np.full((1, 1, 4, 4), value), (4, 4))
    picture = draw_map(image, found, (-3.5, -2, 12.5, 9), None)
    is_clear = not np.isfinite(value) or repr(value) == "0"
    assert (picture == image) == is_clear
