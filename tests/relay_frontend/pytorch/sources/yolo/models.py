"""Small ultralytics models, and the comparison with `predict`."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from relay_frontend.pytorch.sources.yolo.random_weights import make_it_detect

NAMES = {0: "cat", 1: "dog", 2: "hare"}
_HEADS = {"Segment": [3, 4, 8], "Pose": [3, [5, 3]], "OBB": [3, 1]}


def architecture(head="Detect"):
    """A file with four convolutions under a head of two levels."""
    layers = [[-1, 1, "Conv", [8, 3, 2]] for _ in range(4)]
    config = {
        "nc": 3,
        "kpt_shape": [5, 3],
        "backbone": layers,
        "head": [[[2, 3], 1, head, _HEADS.get(head, [3])]],
    }
    if head != "Pose":
        del config["kpt_shape"]
    Path(f"{head}.yaml").write_text(json.dumps(config))
    return f"{head}.yaml"


def yolo(name):
    from ultralytics import YOLO

    return YOLO(name)


def trained(name):
    network = yolo(name).model
    make_it_detect(network)
    network.names = {label: NAMES.get(label, "other") for label in network.names}
    return network


def checkpoint(name, size=96):
    """As training leaves `best.pt`."""
    contents = {"model": trained(name).half(), "ema": None, "train_args": {"imgsz": size}}
    torch.save(contents, "best.pt")
    return "best.pt"


def frame(height, width):
    """Patches of colour, with noise so that no two anchors tie."""
    random = np.random.default_rng(height)
    patches = Image.fromarray(random.integers(0, 200, (9, 9, 3), np.uint8)).resize((width, height))
    return np.asarray(patches) + random.integers(0, 56, (height, width, 3), np.uint8)


def assert_as_predict(found, peer, bgr, **settings):
    """Returns how many there are."""
    (result,) = peer.predict(bgr, retina_masks=True, verbose=False, **settings)
    found = {name: torch.as_tensor(values) for name, values in found.items()}
    assert len(found["boxes"]) == len(result.boxes)
    if not len(result.boxes):
        return 0
    assert (found["scores"].diff() <= 0).all()
    # Near ties may swap.
    ours = torch.cat([found["boxes"], found["scores"][:, None], found["labels"][:, None]], 1)
    order = (result.boxes.data[:, None] - ours).abs().sum(2).argmin(1)
    assert len(set(order.tolist())) == len(order)
    found = {name: values[order] for name, values in found.items()}
    torch.testing.assert_close(found.pop("boxes"), result.boxes.xyxy, rtol=0, atol=0.01)
    torch.testing.assert_close(found.pop("scores"), result.boxes.conf, rtol=0, atol=1e-4)
    assert torch.equal(found.pop("labels"), result.boxes.cls.long())
    if result.keypoints is not None:
        torch.testing.assert_close(found.pop("keypoints"), result.keypoints.data, rtol=0, atol=0.01)
    if result.masks is not None:
        masks = found.pop("masks")[:, 0]
        differs = (masks > 0.5) != result.masks.data.bool()
        assert ((masks[differs] - 0.5).abs() < 1e-4).all()
    assert not found
    return len(order)
