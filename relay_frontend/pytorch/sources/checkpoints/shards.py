"""Weights in several files: a Hugging Face index with its shards, or a folder that has one."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relay_frontend.pytorch.sources.checkpoints import distributed
from relay_frontend.pytorch.sources.checkpoints.unpickling import read_file

# As `from_pretrained` prefers them, for transformers and timm, and then for diffusers.
_USUAL_NAMES = [
    name + index
    for name in (
        *("model.safetensors", "pytorch_model.bin"),
        *("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
    )
    for index in ("", ".index.json")
]
_ENDINGS = (".index.json", ".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".pth.tar")
_SHARD = re.compile(r"-\d+-of-\d+(?=\.\w+$)")


def read_all(path: Path) -> Any:
    """What a file, an index or a folder holds."""
    if path.suffix == ".distcp" or path.name == distributed.METADATA:
        path = path.parent
    if (path / distributed.METADATA).is_file():
        return distributed.read_folder(path)
    if path.is_dir():
        path = _weights_in(path)
    if (index := _index_of(path)).is_file():
        raise ValueError(
            f"{path} is one shard of several; give --weights {shlex.quote(str(index))}"
        )
    return _joined(path) if path.suffix == ".json" else read_file(path)


def _index_of(shard: Path) -> Path:
    name = _SHARD.sub("", shard.name)
    return shard.with_name(f"{name}.index.json") if name != shard.name else Path()


def _weights_in(folder: Path) -> Path:
    for name in _USUAL_NAMES:
        if (folder / name).is_file():
            return folder / name
    files = [path for path in sorted(folder.iterdir()) if path.name.endswith(_ENDINGS)]
    files = [path for path in files if not _index_of(path).is_file()]
    if not files:
        raise ValueError(f"{folder} has no file of weights, such as model.safetensors")
    if len(files) > 1:
        raise ValueError(
            f"{folder} has {len(files)} files of weights; name one, "
            f"as in --weights {shlex.quote(str(files[-1]))}"
        )
    return files[0]


def _joined(index: Path) -> dict[str, Any]:
    try:
        homes = dict(json.loads(index.read_bytes())["weight_map"])
        shards = {name: distributed.inside(index.parent, name) for name in homes.values()}
    except OSError as error:
        raise ValueError(f"cannot read {index}: {error.strerror or error}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{index} is not an index of shards, with a weight_map: {error}"
        ) from error
    if missing := [name for name, path in shards.items() if not path.is_file()]:
        raise ValueError(f"{index} names the shard {missing[0]}, which is missing")
    contents = {name: read_file(path) for name, path in shards.items()}
    for key, name in homes.items():
        if not isinstance(contents[name], Mapping) or key not in contents[name]:
            raise ValueError(f"{index} puts {key!r} in {name}, which lacks it")
    return {key: contents[name][key] for key, name in homes.items()}
