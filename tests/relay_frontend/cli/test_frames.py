import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import relay_frontend as relay
from relay_frontend.cli import main
from relay_frontend.vision.frames import frame_of
from relay_frontend.vision.preprocessing import Preprocessing
from tests import onnx_models
from tests.helpers import assert_close
from tests.relay_frontend.cli.test_detections import Bright, photograph
from tests.relay_frontend.pytorch.capture import detectors

STEPS = {
    "crop": {"resize": 20, "crop": 16, "interpolation": "bicubic", "mean": [0.3, 0.5, 0.7]},
    "side": {"resize": 80},
    "window": {"resize": 80, "crop": [60, 80]},
    "nearest": {"resize": 20, "crop": 16, "interpolation": "nearest"},
}
IMAGES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    for size in ((45, 70), (90, 31))
]


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 16, 3)).eval()


def ssd():
    return detectors.detector(detectors.ssd)


def compiled(model, *options, order="bgr"):
    assert main(["compile", model, "--frames", order, "-o", "model.tvm", *options]) == 0
    return relay.load("model.tvm")


@torch.no_grad()
def expected(name, image):
    pixels = Preprocessing.from_settings(STEPS[name]).apply(image)
    return network()(torch.from_numpy(pixels)[None])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, settings in STEPS.items():
        Path(f"{name}.json").write_text(json.dumps(settings))
    Path("photographs").mkdir()
    for number, image in enumerate(IMAGES):
        image.save(f"photographs/{number}.png")
    axes = {"x0": {0: "batch", 2: "height", 3: "width"}}
    model = onnx_models.exported(network(), torch.rand(1, 3, 16, 16), dynamic_axes=axes)
    Path("network.onnx").write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (f"{__name__}:network", "nearest"),
        (f"{__name__}:network", "side"),
        ("network.onnx", "crop"),
        ("network.onnx", "side"),
    ],
    ids=["torch-nearest", "torch-side", "onnx-crop", "onnx-side"],
)
def test_a_model_takes_frames_and_photographs(model, name, capsys):
    model = compiled(model, "--preprocess", f"{name}.json")
    assert [(x.name, x.shape[2], x.dtype) for x in model.inputs] == [("frame", 3, "uint8")]
    for image in IMAGES:
        assert_close(model(frame_of(image, "bgr")), expected(name, image))
    assert main(["run", "model.tvm", "-i", "photographs/1.png", "-o", "out.npz"]) == 0
    assert_close(next(iter(np.load("out.npz").values())), expected(name, IMAGES[1]))
    capsys.readouterr()
    assert main(["inspect", "model.tvm", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["frames"] == "bgr"


def test_it_is_tuned_at_a_typical_size():
    command = "tune network.onnx --frames rgb --preprocess side.json --trials 1 -o log.jsonl"
    assert main(command.split()) == 0
    assert Path("log.jsonl").read_text()


def test_an_exported_program_keeps_its_range():
    dims = ({0: torch.export.Dim("n"), 3: torch.export.Dim("w", min=9, max=100)},)
    program = torch.export.export(nn.Tanh(), (torch.rand(2, 3, 80, 20),), dynamic_shapes=dims)
    torch.export.save(program, "tanh.pt2")
    for width in (50, 120):
        Path("fixed.json").write_text(json.dumps({"crop": [80, width]}))
        model = compiled("tanh.pt2", "--preprocess", "fixed.json", order="rgb")
        if width <= 100:
            want = np.tanh(Preprocessing(crop=(80, width)).apply(IMAGES[0]))[None]
            assert_close(model(np.array(IMAGES[0])), want)
    with pytest.raises(ValueError, match=r"a size that the model does not take: .* <= 100"):
        model(np.array(IMAGES[0]))


def test_int8_is_calibrated_and_verified_on_photographs(capsys):
    options = ["--preprocess", "crop.json", "--precision", "int8", "--calibrate", "photographs"]
    model = compiled(f"{__name__}:network", *options)
    assert 0 < model.precision.error < 0.1
    want = expected("crop", IMAGES[0]).numpy()
    assert np.linalg.norm(model(frame_of(IMAGES[0], "bgr")) - want) < 0.1 * np.linalg.norm(want)
    assert main(["verify", "network.onnx", "--frames", "bgr", *options]) == 0
    assert "preprocessing: an error of 0.0e+00" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options",
    [
        ["image:[3,?,?]"],
        ["image:[3,80,50]"],
        ["image:[3,?,?]", "--preprocess", "side.json"],
        ["image:[3,60,80]", "--preprocess", "window.json"],
    ],
    ids=["any", "fixed", "side", "window"],
)
def test_detections_are_in_the_frames_pixels(options):
    model = compiled(f"{Bright.__module__}:Bright", "--input-shapes", *options)
    for image in (photograph(), photograph().transpose(Image.Transpose.TRANSPOSE)):
        (got,) = model(frame_of(image, "bgr"))
        (want,) = Bright()(torch.from_numpy(Preprocessing().apply(image)))
        for key in ("boxes", "keypoints"):
            np.testing.assert_allclose(got[key], want[key], atol=4)  # a resized pixel
        assert got["keypoints"][0, 0, 2] == 1
        assert np.mean((got["masks"] > 0.5) != want["masks"].numpy()) < 0.015


def test_torchvisions_detector_takes_frames():
    model = compiled(f"{__name__}:ssd")
    for image in IMAGES:
        with torch.no_grad():
            want = ssd()([torch.from_numpy(Preprocessing().apply(image))])
        assert len(want[0]["boxes"])
        assert_close(model(frame_of(image, "bgr")), want)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["x0:[1,3,16,16]"], "needs the model's image preprocessing: give --preprocess"),
        (["x0:[2,3,16,16]", "--preprocess", "crop.json"], "makes x0: float32(1, 3, 16, 16), but"),
        (["x0:[1,3,16,16]", "--preprocess", "side.json"], "float32(1, 3, height, width), but"),
    ],
)
def test_what_does_not_fit_is_refused(options, message, capsys):
    command = ["compile", "network.onnx", "--frames", "rgb", "-o", "model.tvm", "--input-shapes"]
    assert main([*command, *options]) != 0
    assert message in capsys.readouterr().err
