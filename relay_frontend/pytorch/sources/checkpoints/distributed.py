"""A folder of `torch.distributed.checkpoint`, whose own reader unpickles its index freely."""

import io
import pickle
import shlex
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from relay_frontend.pytorch.sources.checkpoints.unpickling import Unread

METADATA = ".metadata"


def read_folder(folder: Path) -> dict[str, Tensor]:
    """Its tensors, by their dotted names."""
    try:
        metadata = _Inert(io.BytesIO((folder / METADATA).read_bytes())).load().state
        chunks = defaultdict(list)
        for index, place in metadata["storage_data"].items():
            chunks[index.state["fqn"]].append((index.state.get("offset"), place.state))
        return {
            name: _tensor(folder, entry.state["size"], chunks[name])
            for name, entry in metadata["state_dict_metadata"].items()
            if entry.state and "size" in entry.state  # the others are pickled objects
        }
    except OSError as error:
        raise ValueError(f"cannot read {error.filename or folder}: {error.strerror}") from error
    except Exception as error:  # a damaged file fails in any of many readers
        raise ValueError(
            f"{folder} is damaged, or was saved with options that we do not read ({error}); if "
            "you trust it, make one file of it with: python -m "
            f"torch.distributed.checkpoint.format_utils dcp_to_torch {shlex.quote(str(folder))} "
            "weights.pt"
        ) from error


def inside(folder: Path, name: str) -> Path:
    """By its name alone, since a hub's cache links each file to another folder."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"{name!r} leads out of the folder")
    return folder / name


class _Inert(pickle.Unpickler):
    """It imports nothing. The index has a protocol that `weights_only` cannot read."""

    def find_class(self, module: str, name: str) -> type:
        return Unread


def _tensor(folder: Path, size: Unread, chunks: list[tuple[Unread, dict[str, Any]]]) -> Tensor:
    parts = [_chunk(folder, place) for _, place in chunks]
    (shape,) = size.arguments
    if sum(part.numel() for part in parts) != torch.Size(shape).numel():
        raise ValueError("its chunks do not add up to a tensor")
    whole = torch.zeros(shape, dtype=parts[0].dtype if parts else None)
    for (offset, _), part in zip(chunks, parts):
        (starts,) = offset.arguments
        region = whole
        for axis, start in enumerate(starts):
            region = region.narrow(axis, start, part.shape[axis])
        region.copy_(part.detach())
    return whole


def _chunk(folder: Path, place: dict[str, Any]) -> Tensor:
    with open(inside(folder, place["relative_path"]), "rb") as file:
        file.seek(place["offset"])
        data = io.BytesIO(file.read(place["length"]))
    if not zipfile.is_zipfile(data) or zipfile.ZipFile(data).testzip():
        raise ValueError(f"a chunk in {place['relative_path']} fails its check")
    data.seek(0)
    chunk: Tensor = torch.load(data, map_location="cpu", weights_only=True)
    return chunk
