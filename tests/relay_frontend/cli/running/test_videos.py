import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from relay_frontend.vision.video import Reader
from tests.relay_frontend.cli.running.samples import (
    COLOURS,
    album,
    flashes,
    is_near,
    played,
    refusal,
    run,
    video,
    winners,
)
from tests.relay_frontend.cli.test_commands import without_torch

TIMES = [500, 533, 600, 610, 1000]  # a phone's frames come unevenly


def first_frame(name):
    with Reader(name) as reader:
        return next(reader.frames()).pixels()


@pytest.mark.parametrize("name", ["12:30.MP4", "a.mkv", "a.avi", "a.ts", "a.h264"])
def test_each_frame_gets_a_line(name):
    video(name, flashes(9))
    lines = run("colours", name)
    assert winners(lines) == [*COLOURS] * 3
    assert [line["frame"] for line in lines] == list(range(9))
    assert [line["time"] for line in lines] == pytest.approx([n / 25 for n in range(9)])
    assert [line.get("last", False) for line in lines] == [False] * 8 + [True]


@pytest.mark.parametrize(("name", "copies"), [("a.avi", 1), ("a.wmv", 1), ("a.ts", 2)])
def test_time_goes_forward_through_reordered_frames_and_joined_files(name, copies):
    video(name, [Image.new("RGB", (32, 16), "grey")] * 30)  # most become B-frames
    Path(name).write_bytes(Path(name).read_bytes() * copies)
    expected = pytest.approx([n / 25 for n in range(30 * copies)])
    assert [line["time"] for line in run("lamps", name, "--draw", "b.mp4")] == expected
    assert [time for time, _ in played("b.mp4")] == expected


def test_a_model_of_frames_gets_its_order_of_colours():
    video("a.mp4", flashes(3))
    means = [line["outputs"]["output"]["mean"] for line in run("blue", "a.mp4", "--draw", "b.mp4")]
    assert is_near(means, [0, 0, 255])


@pytest.mark.parametrize("drawn", ["b.mp4", "b.MOV", "b.mkv", "b.webm"])
def test_the_drawn_video_keeps_the_times_and_colours_and_takes_odd_sizes(drawn):
    colours = [(200, 40, 40), (40, 120, 40), (40, 40, 200), (90, 90, 90), (0, 0, 0)]
    video("a.mp4", [Image.new("RGB", (33, 17), colour) for colour in colours], TIMES)
    lines = run("lamps", "a.mp4", "--draw", drawn)
    times, images = zip(*played(drawn))
    expected = pytest.approx([(time - TIMES[0]) / 1000 for time in TIMES])
    assert list(times) == expected and [line["time"] for line in lines] == expected
    assert (lines[0]["width"], lines[0]["height"], images[0].size) == (33, 17, (34, 18))
    assert is_near([image.getpixel((33, 17)) for image in images], colours, 6)


def test_an_avi_file_gets_every_frame():
    video("a.mp4", flashes(5), TIMES)
    run("lamps", "a.mp4", "--draw", "b.avi")
    assert len(played("b.avi")) == 5


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="an older PyAV")
@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_frame_is_turned_as_a_player_turns_it(degrees, is_mirrored):
    stored = Image.new("RGB", (48, 32))
    stored.paste("white", (0, 0, 16, 16))
    video("a.mp4", [stored], prepare=lambda s: s.set_display_rotation(degrees, hflip=is_mirrored))
    shown = stored.rotate(degrees, expand=True)
    shown = ImageOps.mirror(shown) if is_mirrored else shown
    np.testing.assert_array_equal(first_frame("a.mp4") > 128, np.asarray(shown) > 128)


def test_pixels_become_square():
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    video("a.mp4", flashes(1), prepare=widen)
    assert first_frame("a.mp4").shape == (16, 48, 3)


@pytest.mark.parametrize(("space", "extent"), [(1, 1), (6, 1), (1, 2)])
def test_colours_follow_the_videos_own_matrix_and_range(space, extent):
    """By the formulas of BT.709 (1) and BT.601 (6), in limited (1) and full (2) range."""
    red, green, blue = np.array([17, 203, 20]) / 255
    of_red, of_blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114)}[space]
    black, white, spread = {1: (16, 219, 112), 2: (0, 255, 127.5)}[extent]
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    chroma = np.array([(blue - luma) / (1 - of_blue), (red - luma) / (1 - of_red)])
    stored = np.round([black + white * luma, *(128 + spread * chroma)])
    planes = np.repeat(np.uint8(stored), [256, 64, 64]).reshape(24, 16)
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0"}, width=16, height=16)
        stream.codec_context.colorspace, stream.codec_context.color_range = space, extent
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    assert is_near(first_frame("a.mp4")[8, 8], (17, 203, 20), 4)


@pytest.mark.parametrize(("name", "status"), [("a.mp4", 1), ("a.mkv", 0)])
def test_a_video_that_was_cut_gives_what_it_has_and_says_so(capsys, name, status):
    noise = np.random.default_rng(0).integers(0, 255, (30, 32, 32, 3), np.uint8)
    video(name, list(map(Image.fromarray, noise)), movflags="faststart")
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    lines = run("lamps", name, "--draw", "b.mp4", status=status)
    assert 5 < sum("detections" in line for line in lines) == len(played("b.mp4")) < 20
    assert f"{name} seems cut short" in capsys.readouterr().err
    assert run("lamps", name, status=status) == lines


def test_without_pyav_it_says_what_to_install(monkeypatch, capsys):
    names = album(2)
    video("in/a.mp4", flashes(1))
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install 'topi-ext[video]'" in refusal(capsys, "colours.tvm", "-i", "in/a.mp4")
    assert [line["input"] for line in run("colours", "in")] == names
    assert "1 .mp4; videos need: pip install" in capsys.readouterr().err


def test_it_needs_no_torch():
    video("a.mp4", flashes(2))
    result = without_torch("run", "maps.tvm", "-i", "a.mp4", "--draw", "b.mp4")
    assert len(result.stdout.splitlines()) == len(played("b.mp4")) == 2, result.stderr
