import base64
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import relay_frontend as relay
from relay_frontend.cli import main
from relay_frontend.cli.running import overlap
from tests.relay_frontend.cli.running.samples import (
    COLOURS,
    album,
    photograph,
    refusal,
    run,
    winners,
)
from tests.relay_frontend.cli.test_detections import BOX
from tests.relay_frontend.cli.test_detections import photograph as lamp


@pytest.mark.parametrize("options", [[], ["--streams", "1"], ["--streams", "3", "--threads", "2"]])
def test_each_photograph_gets_its_own_line_in_order(options):
    names = album(30)
    lines = run("colours", "in", *options)
    assert [line["input"] for line in lines] == names
    assert winners(lines) == [*COLOURS] * 10
    assert lines[1]["top"][:2] == [
        {"class": 1, "label": "lime", "score": 1.0},
        {"class": 0, "label": "red", "score": 0.0},
    ]


def test_lines_go_to_stdout_and_the_model_may_come_last(capsys):
    names = album(2)
    assert main(["run", "--print-top", "1", "-i", *reversed(names), "colours.tvm"]) == 0
    out, err = capsys.readouterr()
    tops = [json.loads(line)["top"] for line in out.splitlines()]
    assert [[entry["label"] for entry in top] for top in tops] == [["lime"], ["red"]]
    assert err.startswith("2 done in")
    assert main(["run", "--inputs", names[0], "colours.tvm"]) == 0
    assert capsys.readouterr().out == "output: float32(1, 3)\n"
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--inputs", names[0]])


def test_a_folder_as_people_have_it(capsys):
    wanted = ["in/B.JPG", "in/a.jpeg", "in/deep/er/a.png", "in/linked/c.png", "in/x.jpg/d.bmp"]
    hidden = ["in/.a.png", "in/.git/a.png", "in/@eaDir/a.png", "outside.png", "elsewhere/c.png"]
    for name in (*wanted[:3], wanted[4], *hidden):
        photograph(name)
    for name in ("Thumbs.db", "notes.txt", "._B.JPG", "weights.h5"):
        Path("in", name).write_text("no photograph")
    for link, target in {
        "linked": "../elsewhere",
        "again": "deep",
        "self": ".",
        "up": "..",
    }.items():
        Path("in", link).symlink_to(target)
    Path("in/deep/loop").symlink_to("loop")
    Path("in/empty").mkdir()
    lines = run("colours", "in", "in/deep", "./in/../in/B.JPG")
    assert [line["input"] for line in lines] == wanted
    assert "passing over other files: 1 .txt, 1 .h5, 1 unsuffixed" in capsys.readouterr().err


def test_a_name_that_is_not_utf8_is_strict_json_and_resumes():
    names = [os.fsdecode(b"in/caf\xe9.png"), "in/caf\\xe9.png", "in/猫\n.png"]
    for name in names:
        photograph(name)
    Path(os.fsdecode(b"in/\xff.png")).write_text("damaged")
    lines = run("blue", "in", "--draw", "out", status=1)
    assert [line["input"] for line in lines[:3]] == ["in/caf\\xe9.png"] * 2 + [names[2]]
    assert base64.b64decode(lines[1]["input_base64"]) == b"in/caf\xe9.png"
    assert len(os.listdir("out")) == 3
    assert run("blue", "in", status=1) == lines


def test_what_cannot_be_read_is_reported_and_the_rest_is_done(capsys):
    good = album(2)
    Path("in/cut.png").write_bytes(Path(good[0]).read_bytes()[:50])
    Path("in/empty.jpg").touch()
    Path("in/gone.png").symlink_to("nowhere")
    Path("in/no.mp4").write_text("no video")
    Path("in/phone.HEIC").write_text("no photograph")
    os.mkfifo("in/pipe.png")
    np.save("in/shape.npy", np.ones(3, np.float32))
    np.save("in/z.npy", np.ones((1, 3, 8, 8), np.float32))
    lines = run("colours", "in", "absent.png", status=1)
    failed = [line for line in lines if "error" in line]
    assert [line["input"] for line in lines if "top" in line] == [*good, "in/z.npy"]
    assert len(failed) == 8 and all(line["input"] in line["error"] for line in failed)
    *warnings, summary = capsys.readouterr().err.splitlines()
    assert warnings == [f"topi-ext: warning: {line['error']}" for line in failed]
    assert summary.endswith("8 failed")


def test_a_warning_names_its_photograph(capsys):
    album(3)
    Image.new("RGB", (9, 9)).save("in/odd.png", exif=b"Exif\0\0damaged!")
    run("colours", "in")
    assert "warning: in/odd.png: the image is taken as upright" in capsys.readouterr().err


def test_detections_are_in_the_photographs_pixels():
    lamp().save("lamp.png")
    photograph("dark.png", "black")
    found, nothing = run("lamps", "lamp.png", "dark.png")
    assert (found["width"], found["height"], nothing["detections"]) == (200, 160, [])
    assert found["detections"] == [
        {"class": 1, "label": "lamp", "score": 0.75, "box": list(BOX)}
        | {"keypoints": [[100, 80, 1]], "mask_area": 80 * 60}
    ]
    os.remove("r.jsonl")
    assert run("lamps", "lamp.png", "--min-score", "0.8")[0]["detections"] == []


def test_tensors_are_summed_up_and_only_small_ones_are_given():
    image = Image.new("RGB", (64, 64), "blue")
    image.paste("red", (0, 0, 16, 64))
    image.save("a.png")
    out, tokens, log = run("maps", "a.png")[0]["outputs"].values()
    assert out["classes"] == [
        {"class": 2, "label": "blue", "share": 0.75},
        {"class": 0, "label": "red", "share": 0.25},
    ]
    assert "values" not in out
    assert tokens == dict(shape=[1, 8, 384], dtype="float32", min=0, max=1, mean=0.3333333)
    assert (log["values"], log["not_finite"]) == ([[0, None, None]], 2)


def test_a_vector_without_names_keeps_every_bit():
    photograph("a.png", (1, 77, 203))
    model = relay.load("unnamed.tvm")
    values = run("unnamed", "a.png")[0]["outputs"]["output"]["values"]
    np.testing.assert_array_equal(np.float32(values), model(model.preprocess("a.png")))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("colours.tvm -i empty", "found no photographs, videos, .npy or .npz files in empty"),
        ("colours.tvm -i absent other -o r.jsonl", "absent: No such file"),
        ("colours.tvm -o r.jsonl", "give --inputs"),
        ("colours.tvm -i in -o r.npz", "end the name in .jsonl"),
        ("colours.tvm -i in --print-time", "--print-time is for one input"),
        ("colours.tvm -i in -o absent/r.jsonl", "in a folder that exists"),
        ("colours.tvm -i in -o model.jsonl", "would replace colours.tvm"),
        ("arrays.tvm -i in -o r.jsonl", "has no image preprocessing"),
    ],
)
def test_a_bad_command_writes_nothing(capsys, words, message):
    album(2)
    Path("empty").mkdir()
    shutil.copy("colours.tvm", "model.jsonl")
    os.remove("colours.tvm")
    os.link("model.jsonl", "colours.tvm")
    assert message in refusal(capsys, *words.split())


def test_work_overlaps_and_reads_only_a_little_ahead():
    taken, both = [], threading.Barrier(2, timeout=60)

    def work(item):
        both.wait()
        return item

    items = (taken.append(item) or item for item in range(100))
    for number, result in enumerate(overlap.mapped(work, items, 2)):
        assert result == number and len(taken) <= number + 5


def test_python_gets_the_labels_and_the_preprocessing():
    photograph("a.png", "blue")
    model = relay.load("colours.tvm")
    with open("a.png", "rb") as file:
        for given in ("a.png", Path("a.png"), file, Image.new("RGB", (3, 5), "blue")):
            assert model.labels[model(model.preprocess(given)).argmax()] == "blue"
    assert relay.load("blue.tvm").preprocess("a.png")[0, 0].tolist() == [255, 0, 0]
    assert relay.load("lamps.tvm").preprocess("a.png").shape == (3, 80, 50)
    with pytest.raises(TypeError, match="got a ndarray"):
        model.preprocess(np.ones((8, 8, 3)))
    with pytest.raises(ValueError, match="no image preprocessing"):
        relay.load("arrays.tvm").preprocess("a.png")
