"""What a file is, by its contents. Nothing is unpickled, and neither torch nor onnx is imported."""

import enum
import json
import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from relay_frontend.runtime import model_file
from schedules.host import destinations

_HEAD_BYTES = 4096
_LONGEST_PICKLE = 16 << 20  # bytes that we look through; tensors are not among them
_LONGEST_JSON = 32 << 20


class Kind(enum.Enum):
    """Each value reads on from "FILE is"."""

    COMPILED = "a compiled model"
    ONNX = "an ONNX model"
    EXPORTED = "an exported PyTorch model"
    SCRIPT = "a TorchScript model"
    ULTRALYTICS = "an ultralytics checkpoint"
    PUBLISHED = "a model of transformers"
    WEIGHTS = "a checkpoint, which has weights but no network"
    PICKLED = "a pickled module, which we never unpickle"
    LOG = "a tuning log"
    ARRAYS = "a file of arrays"
    PICTURE = "a picture"
    POINTER = "a Git LFS pointer"


class Found(NamedTuple):
    kind: Kind
    model: str | None = None  # of weights, what they say that they are for


_BEGINNINGS = {
    rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": Kind.WEIGHTS,  # `torch.save` before zip files
    rb'.{4}\0{4}\{\s*"': Kind.WEIGHTS,  # safetensors: its header's length, and then JSON
    rb'\{"version": \d+,[^\n]*"knobs"': Kind.LOG,
    rb"version https://git-lfs\.github\.com/spec/": Kind.POINTER,
    # `ir_version`, and then the producer, the domain, a version, a text or the graph.
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": Kind.ONNX,
}


def identify(path: Path) -> Found | None:
    """None if it is missing, damaged or of no kind that we know. A pipe is left unread."""
    try:
        if path.is_dir():
            return _of_folder(path)
        return _of_file(path) if path.is_file() else None
    except Exception:  # a damaged file fails in any of many readers, and its own will say so
        return None


def _of_file(path: Path) -> Found | None:
    if model_file.KIND.is_in(path):
        return Found(Kind.COMPILED)
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"PK\x03\x04"):
        return _of_archive(path)
    for pattern, kind in _BEGINNINGS.items():
        if re.match(pattern, head, re.DOTALL):
            is_a_hubs = kind is Kind.WEIGHTS and path.name.startswith(("model.", "model-"))
            return Found(kind, _named_by(path.parent) if is_a_hubs else None)
    if path.suffix == ".json" and "weight_map" in _json_in(path):
        return Found(Kind.WEIGHTS, _named_by(path.parent))
    if destinations.ARRAYS.is_in(path):
        return Found(Kind.ARRAYS)
    return Found(Kind.PICTURE) if destinations.PICTURE.is_in(path) else None


def _of_archive(path: Path) -> Found | None:
    with zipfile.ZipFile(path) as archive:
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        if members.keys() & {"archive_format", "serialized_exported_program.json"}:
            return Found(Kind.EXPORTED)
        if "constants.pkl" in members:
            return Found(Kind.SCRIPT)
        if "data.pkl" not in members:
            return Found(Kind.ARRAYS) if destinations.ARRAYS.is_in(path) else None
        with archive.open(members["data.pkl"]) as member:
            steps = pickletools.genops(member.read(_LONGEST_PICKLE))
            texts = [text for _, text, _ in steps if isinstance(text, str)]
    if any(text.startswith("ultralytics.nn.") for text in texts) and "state_dict" not in texts:
        return Found(Kind.ULTRALYTICS)
    if texts[1:3] == ["training", "_parameters"]:  # after its class, as `nn.Module` sets them
        return Found(Kind.PICKLED)
    if texts[:2] == ["epoch", "arch"] and "argparse Namespace" in texts:  # timm's training script
        return Found(Kind.WEIGHTS, f"timm:{texts[2]}")
    return Found(Kind.WEIGHTS, _named_by(path.parent) if path.name == "pytorch_model.bin" else None)


def _of_folder(folder: Path) -> Found | None:
    weights = ("*.safetensors", "pytorch_model*.bin", "*.distcp", "*.ckpt", "*.pth", "*.pth.tar")
    if not any(any(folder.glob(pattern)) for pattern in weights):
        return None
    model = _named_by(folder)
    return Found(Kind.PUBLISHED if model == f"transformers:{folder}" else Kind.WEIGHTS, model)


def _named_by(folder: Path) -> str | None:
    """The model that a folder from a hub, or from `save_pretrained`, is of."""
    path = folder / "config.json"
    config = _json_in(path) if path.is_file() else {}
    if "model_type" in config:
        return f"transformers:{folder}"
    return f"timm:{config['architecture']}" if "architecture" in config else None


def _json_in(path: Path) -> Any:
    with open(path, "rb") as file:
        return json.loads(file.read(_LONGEST_JSON))
