"""`ultralytics:FILE` as a whole detector: the network is ultralytics', and the rest is ours."""

import importlib
import logging
import os
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from relay_frontend.pytorch.sources.libraries import imported
from relay_frontend.pytorch.sources.source import Source, example_frame
from relay_frontend.pytorch.sources.weights import load_weights
from relay_frontend.pytorch.sources.yolo.checkpoint import read_checkpoint
from relay_frontend.pytorch.sources.yolo.detector import TASKS, Detector, task_of, unknown_head
from relay_frontend.pytorch.sources.yolo.random_weights import make_it_detect
from relay_frontend.pytorch.sources.yolo.settings import Settings, split_settings
from relay_frontend.vision.frames import frame_of

# It reads these as it is imported. Offline, it looks up no host and sends no events.
_ENVIRONMENT = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
_DEFAULT_SIZE = 640
_EXAMPLE_SIZE = (640, 640)


def from_ultralytics(spec: str, pretrained: bool, weights: Path | None, frames: str) -> Source:
    """`spec` is a checkpoint or a .yaml file, and then any of `predict`'s settings."""
    name, settings = split_settings(spec)
    is_yaml = Path(name).suffix.lower() in (".yaml", ".yml")
    if pretrained or "://" in name:
        raise ValueError(
            "nothing is downloaded for ultralytics; name a checkpoint on this machine, "
            "as in ultralytics:best.pt, without --pretrained"
        )
    if weights and not is_yaml:
        raise ValueError(f"{name} has its own weights: leave out --weights, or name a .yaml file")
    if not is_yaml and not Path(name).is_file():
        raise ValueError(
            f"no such file: {name!r}; give a checkpoint, as in ultralytics:best.pt, "
            "or an architecture, as in ultralytics:yolo11n.yaml"
        )
    utils = import_offline()
    network, size = (_from_yaml(name), None) if is_yaml else read_checkpoint(Path(name))
    task = task_of(network, name)
    if weights:
        load_weights(network, weights)
    _choose_head(network.model[-1], settings, utils.DEFAULT_CFG_DICT)
    is_random = is_yaml and not weights
    if is_random:
        make_it_detect(network)
    _fuse(network.eval().requires_grad_(False))
    detector = Detector(network, task, settings, size or _DEFAULT_SIZE, frames).eval()
    return Source(
        detector,
        (_example(utils.ASSETS / "bus.jpg", frames),),
        labels=None if is_yaml else _class_names(network),
        random_weights=is_random,
        frames=frames,
    )


def import_offline() -> Any:
    """Returns `ultralytics.utils`, and undoes what importing it does to other packages."""
    with (
        mock.patch.dict(os.environ, _ENVIRONMENT),
        mock.patch.object(torch, "save", torch.save),
        mock.patch.object(Image, "open", Image.open),
        np.printoptions(),
    ):
        imported("ultralytics.nn.tasks")
        return importlib.import_module("ultralytics.utils")


def _from_yaml(name: str) -> Any:
    from ultralytics.nn import tasks

    kinds = {
        "detect": tasks.DetectionModel,
        "segment": tasks.SegmentationModel,
        "pose": tasks.PoseModel,
    }
    try:
        config = tasks.yaml_model_load(name)
        head = str(config["head"][-1][2])
        if head in TASKS:
            return kinds[TASKS[head]](config, verbose=False)
    except Exception as error:  # a wrong file fails anywhere in the building
        reason = f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot build ultralytics:{name}: {reason}") from error
    raise unknown_head(head, name)


def _choose_head(head: Any, settings: Settings, defaults: dict[str, Any]) -> None:
    """YOLOv10 and YOLO26 have two heads, of which one needs no NMS."""
    has_both = all(getattr(head, name, None) is not None for name in ("cv2", "one2one_cv2"))
    if has_both and defaults.get("nms", False) is None:  # releases before that take the one
        head.end2end = settings.nms is False
    is_nms_free = bool(getattr(head, "end2end", False))
    if settings.nms == is_nms_free:
        wanted = "for NMS" if settings.nms else "that needs no NMS"
        raise ValueError(f"the model has no head {wanted}; leave out nms={settings.nms}")
    if is_nms_free:
        logging.getLogger("topi_ext").info("using the head that needs no NMS")


def _fuse(network: Any) -> None:
    """As `predict` does: it merges parallel convolutions, and drops the head that is not in use."""
    network.fuse(verbose=False)
    for layer in network.modules():
        # Export loses the names of the layers that an object's own `forward` calls.
        if forward := vars(layer).pop("forward", None):
            kind = type(layer)
            layer.__class__ = type(kind.__name__, (kind,), {"forward": forward.__func__})


def _class_names(network: Any) -> tuple[str, ...] | None:
    names = getattr(network, "names", None)
    if isinstance(names, list | tuple):
        names = dict(enumerate(names))
    if not isinstance(names, dict):
        return None
    return tuple(str(names.get(label, label)) for label in range(network.model[-1].nc))


def _example(photograph: Path, frames: str) -> torch.Tensor:
    """A trained model finds nothing in noise, so that `verify` would show little."""
    if not photograph.is_file():
        return example_frame()
    with Image.open(photograph) as image:
        image.thumbnail(_EXAMPLE_SIZE)
        return torch.from_numpy(frame_of(image, frames))
