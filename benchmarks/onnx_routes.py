"""A model by way of each ONNX exporter, beside the same model straight from PyTorch.

`python -m benchmarks.onnx_routes [NAME ...]`: torchvision's classifiers, or `yolo11n`.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import torchvision

import relay_frontend as relay
from relay_frontend.pytorch.seeding import calibrate, fixed_seed

from . import architectures, race

_NAMES = ("resnet50", "mobilenet_v2", "vit_b_16", "yolo11n")
_OPSET_OF_OLDER = 14  # so that it breaks norms up


def load(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    if name.startswith("yolo"):
        module, image = architectures.yolo(name).eval(), torch.rand(1, 3, 640, 640)
        module(image)
        return module, image
    module, image = torchvision.models.get_model(name).eval(), torch.rand(1, 3, 224, 224)
    calibrate(module, image.shape)
    return module, image


def compare(name: str, folder: Path) -> None:
    with fixed_seed():
        module, image = load(name)
    folders = {route: folder / route for route in ("PyTorch", "older exporter", "newer exporter")}
    for route, place in folders.items():
        place.mkdir()
        source: object = module
        if route != "PyTorch":
            source, is_newer = place / "model.onnx", route.startswith("newer")
            opset = None if is_newer else _OPSET_OF_OLDER
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    module, (image,), source, dynamo=is_newer, opset_version=opset, verbose=False
                )
        relay.compile(source, (image,)).save(place / "model.tvm")
    print(name)
    with torch.no_grad():
        expected = module(image)
    threads = len(os.sched_getaffinity(0))
    with race.started(folders, (image,), threads, folders, "topi-ext") as (workers, outputs):
        if all(race.is_right(output, expected, (module, (image,))) for output in outputs.values()):
            errors = {route: race.error_of(outputs[route], expected) for route in folders}
            race.time_in_turns(workers, errors, "PyTorch")


if __name__ == "__main__":
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no operator for it
    for each in sys.argv[1:] or _NAMES:
        with tempfile.TemporaryDirectory() as scratch:
            compare(each, Path(scratch))
