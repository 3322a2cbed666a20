"""The state dict that `--weights` names."""

import contextlib
import textwrap
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from relay_frontend.pytorch.sources.files import checked_entries

_LONGEST_REASON = 400  # characters: PyTorch lists every key that does not fit


def read_state(path: Path) -> Mapping[str, Any]:
    if path.suffix != ".safetensors" and zipfile.is_zipfile(path):
        checked_entries(path)
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # a damaged file fails in any of many readers
        raise ValueError(f"{path} is damaged, or holds more than a state dict") from error
    if not (isinstance(state, Mapping) and all(isinstance(key, str) for key in state)):
        raise ValueError(f"{path} holds a {type(state).__name__} that is not a state dict")
    return state


def load_weights(module: Any, path: Path) -> None:
    if not isinstance(module, torch.nn.Module):
        raise ValueError(
            f"--weights needs an nn.Module, but the model is a {type(module).__name__}"
        )
    state = read_state(path)
    with fitting(path):
        module.load_state_dict(state)


@contextlib.contextmanager
def fitting(path: Path) -> Iterator[None]:
    """Names the file whose weights a model does not take."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        reason = textwrap.shorten(str(error), _LONGEST_REASON)
        raise ValueError(f"the weights in {path} do not fit the model: {reason}") from error
