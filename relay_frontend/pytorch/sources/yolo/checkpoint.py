"""An ultralytics checkpoint, which pickles the network itself, read so that none of it runs."""

import logging
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

from relay_frontend.pytorch.sources.files import checked_entries

_LAYERS = ("torch.nn.modules.", "ultralytics.nn.")
_RENAMED = {
    "ultralytics.nn.modules.block.Silence": "torch.nn.modules.linear.Identity",
    "ultralytics.nn.tasks.YOLOv10DetectionModel": "ultralytics.nn.tasks.DetectionModel",
}
# What training leaves beside the layers: its arguments, losses, metrics, paths and transforms.
_RECORDS = (
    *("ultralytics.utils.", "ultralytics.yolo.utils.", "ultralytics.data."),
    *("numpy.", "pathlib.", "torchvision.transforms."),
)
_BOUND_METHOD = "builtins.getattr"  # a fused layer's `forward` is pickled as a call of it


def read_checkpoint(path: Path) -> tuple[Any, Any]:
    """The network that `predict` takes from it, in float32, and the size it was trained at."""
    contents = _unpickled(path)
    parts = contents if isinstance(contents, dict) else {}
    key = "ema" if parts.get("ema") is not None else "model"
    network: Any = parts.get(key)
    if not isinstance(getattr(network, "model", None), torch.nn.Sequential):
        raise ValueError(
            f"{path} holds no ultralytics model; if it is a state dict, name its architecture, "
            f"as in ultralytics:yolo11n.yaml --weights {path}"
        )
    if parts.get("modelopt"):
        raise ValueError(f"{path} was trained with quantisers, which we cannot restore")
    if key == "ema":
        logging.getLogger("topi_ext").info("%s: using its EMA weights, as predict does", path)
    for layer in network.modules():
        if isinstance(forward := vars(layer).get("forward"), _Unread):
            del layer.forward
            if "forward_fuse" in forward.arguments:
                layer.forward = layer.forward_fuse
    arguments = parts.get("train_args")
    return network.float(), arguments.get("imgsz") if isinstance(arguments, dict) else None


def _unpickled(path: Path) -> Any:
    entries = checked_entries(path) if zipfile.is_zipfile(path) else set()
    if "data.pkl" not in entries or "constants.pkl" in entries:
        raise ValueError(f"{path} is damaged, or is not a checkpoint that ultralytics saved")
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = {name: _stand_in(name) for name in names}
        if not (unknown := sorted(name for name in names if stand_ins[name] is None)):
            with torch.serialization.safe_globals([(stand_ins[name], name) for name in names]):
                return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in any of many readers
        raise ValueError(f"{path} is damaged, or holds more than layers and weights") from error
    raise ValueError(
        f"{path} needs {', '.join(unknown)}, but only the layers of torch.nn and of the installed "
        "ultralytics are unpickled"
    )


def _stand_in(name: str) -> type | None:
    if name.startswith(_RECORDS) or name == _BOUND_METHOD:
        return _Unread
    module, _, attribute = _RENAMED.get(name, name).rpartition(".")
    kind = getattr(sys.modules.get(module), attribute, None)  # a file must not choose imports
    if name.startswith(_LAYERS) and isinstance(kind, type) and issubclass(kind, torch.nn.Module):
        return type(attribute, (_Layer,), {"kind": kind})
    return None


class _Layer:
    """Becomes a `kind` when it gets its state.

    PyTorch lets a file call any class that is allowed, and a model's constructor evaluates text.
    """

    kind: type[Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = self.kind
        self.__setstate__(state)


class _Unread:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, _: Any) -> None:
        pass
