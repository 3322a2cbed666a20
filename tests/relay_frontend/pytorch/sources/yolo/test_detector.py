"""`ultralytics:FILE` finds what `predict` finds."""

import os
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from torch.export import Dim
from torch.utils import _pytree as pytree

import relay_frontend as relay
from relay_frontend.cli import main
from relay_frontend.pytorch.sources import load_source
from relay_frontend.pytorch.sources.yolo import detector
from relay_frontend.pytorch.sources.yolo.letterbox import letterboxed
from tests.helpers import TOLERANCE, assert_close, python_running
from tests.relay_frontend.pytorch.sources.yolo.models import (
    architecture,
    assert_as_predict,
    checkpoint,
    frame,
    trained,
    yolo,
)

# Their margins are odd, even and none, and one is so thin that it rounds to a single row.
SIZES = (96, 96), (120, 200), (75, 41), (61, 96), (60, 96), (1, 300)
FAMILIES = "yolov8n", "yolov8n-seg", "yolov10n", "yolo11n", "yolo11n-seg", "yolo11n-pose"


@pytest.mark.parametrize("is_rect", [True, False])
def test_the_letterbox_is_predicts_to_the_bit(is_rect):
    from ultralytics.data.augment import LetterBox

    random = np.random.default_rng(0)
    ties = [(125, 192), (127, 192), (15, 192), (192, 192), (1, 1)]
    for size in [*ties, *random.integers(1, 300, (40, 2))]:
        bgr = random.integers(0, 256, (*size, 3), np.uint8)
        for limit in (96, 96), (64, 160):
            ours = letterboxed(torch.from_numpy(bgr), "bgr", limit, 32 if is_rect else None)
            theirs = LetterBox(limit, auto=is_rect)(image=bgr)
            np.testing.assert_array_equal(ours, theirs[..., ::-1])


@pytest.mark.parametrize(
    ("head", "text", "settings"),
    [
        ("Detect", "", {}),
        ("Detect", ",imgsz=50x150,rect=false", dict(imgsz=(50, 150), rect=False)),
        ("Detect", ",conf=0.02,iou=0.3,classes=0+2", dict(conf=0.02, iou=0.3, classes=[0, 2])),
        ("Detect", ",conf=0,max_det=7,agnostic_nms=1", dict(conf=0, max_det=7, agnostic_nms=True)),
        ("Segment", ",conf=0.1", dict(conf=0.1)),
        ("Pose", "", {}),
        ("v10Detect", "", {}),
        ("v10Detect", ",nms=false,classes=1", dict(nms=False, classes=[1])),
    ],
)
def test_in_pytorch_it_finds_what_predict_does(head, text, settings):
    path = checkpoint(architecture(head))
    module = load_source(f"ultralytics:{path}{text}").module
    peer = yolo(path)
    count = 0
    for bgr in (frame(*size) for size in SIZES[:-1]):
        found = module(torch.from_numpy(bgr).flip(2))
        count += assert_as_predict(found, peer, bgr, **settings)
    assert count > 1


def test_only_the_best_candidates_reach_nms(monkeypatch):
    monkeypatch.setattr(detector, "_MOST_CANDIDATES", 9)
    path = checkpoint(architecture())
    module = load_source(f"ultralytics:{path},conf=0,iou=1", frames="bgr").module
    bgr = frame(96, 96)
    assert assert_as_predict(
        module(torch.from_numpy(bgr)), yolo(path), bgr, conf=0, iou=1, max_det=9
    )


def compiled_and_compared(path, *options, sizes=SIZES, **settings):
    text = "".join(f",{name}={value}" for name, value in settings.items())
    command = ["compile", f"ultralytics:{path}{text}", "--frames", "bgr", "-o", "model.tvm"]
    assert main([*command, *options]) == 0
    model = relay.load("model.tvm")
    peer = yolo(path)
    frames = [frame(*size) for size in sizes]
    return [assert_as_predict(model(bgr), peer, bgr, **settings) for bgr in frames]


def test_a_compiled_detector_takes_any_frame_and_is_drawn(capsys):
    counts = compiled_and_compared(checkpoint(architecture()))
    assert max(counts) > 1 and min(counts) == 0
    Image.fromarray(frame(*SIZES[np.argmax(counts)])[..., ::-1]).save("photo.png")
    options = ["--inputs", "photo.png", "--draw", "found.png", "--min-score", "0", "--print-top"]
    assert main(["run", "model.tvm", *options]) == 0
    printed = capsys.readouterr().out
    assert f"{max(counts)} of {max(counts)} detections" in printed
    assert any(name in printed for name in ("cat", "dog", "hare"))
    with pytest.raises(ValueError, match="is 0, but must be at least 1"):
        relay.load("model.tvm")(np.zeros((0, 5, 3), np.uint8))


@pytest.mark.parametrize("head", ["Segment", "Pose"])
def test_compiled_masks_and_poses(head):
    counts = compiled_and_compared(checkpoint(architecture(head)))
    assert max(counts) > 1 and min(counts) == 0


def test_compiled_for_one_size_of_frame():
    path = checkpoint(architecture("Segment"))
    options = "--input-shapes", "frame:[120,200,3]"
    assert compiled_and_compared(path, *options, sizes=[(120, 200)], conf=0.1)[0]


def test_compiled_with_no_nms():
    assert sum(compiled_and_compared(checkpoint(architecture("v10Detect")), nms=False))


def test_compiled_for_a_large_square_canvas():
    path = checkpoint(architecture())
    assert sum(compiled_and_compared(path, sizes=SIZES[:2], imgsz=1280, rect=False, conf=0.3))


def test_verify_and_summary(capsys):
    name = f"ultralytics:{architecture('Segment')},imgsz=128"
    assert main(["verify", name]) == 0
    assert "100% of the detections agree" in capsys.readouterr().out
    assert main(["summary", name]) == 0
    assert "network.model.0.conv" in capsys.readouterr().out


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_as_a_detector(name):
    assert sum(compiled_and_compared(checkpoint(f"{name}.yaml", 160), sizes=SIZES[:3], conf=0.1))


@pytest.mark.parametrize("name", ["yolov8n-seg", "yolov10n", "yolo11n-pose"])
def test_a_network_that_has_been_called_takes_any_size(name):
    network = trained(f"{name}.yaml")
    example = torch.rand(2, 3, 64, 96)
    network(example)
    head = network.model[-1]
    cached = head.shape, head.anchors
    sizes = {0: Dim("batch"), 2: 32 * Dim("rows"), 3: 32 * Dim("columns")}
    model = relay.compile(network, (example,), dynamic_shapes=(sizes,))
    assert head.shape is cached[0] and head.anchors is cached[1]
    for x in example, torch.rand(1, 3, 32, 32), torch.rand(3, 3, 160, 64):
        with torch.no_grad():
            ours, theirs = (pytree.tree_leaves(run(x))[0] for run in (model, network))
        no_pixels = slice(4, 4 + head.nc + getattr(head, "nm", 0))  # scores, and mixes of masks
        assert_close(ours[:, no_pixels], theirs[:, no_pixels])
        # A coordinate near 0 is a difference of two larger ones, so its error is in pixels.
        torch.testing.assert_close(ours, theirs, rtol=TOLERANCE, atol=1e-3)


def test_an_architecture_has_seeded_weights_that_find_something():
    with pytest.warns(UserWarning, match="seeded random weights"):
        first, second = (load_source(f"ultralytics:{architecture()},imgsz=160") for _ in range(2))
    assert first.random_weights and first.labels is None and first.frames == "rgb"
    found = first.module(*first.example_args)
    assert len(found["boxes"])
    assert_close(second.module(*first.example_args), found)


def test_loading_looks_up_no_host_and_patches_nothing():
    script = f"""
        import os, torch
        from PIL import Image
        from relay_frontend.pytorch.sources import load_source

        asked = []

        def refuse_sockets(event, arguments):
            if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
                asked.append(arguments)
                raise OSError

        sys.addaudithook(refuse_sockets)
        before = torch.save, Image.open, os.environ.get("OMP_NUM_THREADS")
        load_source("ultralytics:{checkpoint(architecture())}")
        assert not asked, asked
        assert before == (torch.save, Image.open, os.environ.get("OMP_NUM_THREADS"))
    """
    environment = {name: value for name, value in os.environ.items() if name != "YOLO_OFFLINE"}
    done = subprocess.run(python_running(script), env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
