"""The weights that `--weights` names."""

import argparse
import contextlib
import os
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from relay_frontend.pytorch.sources.checkpoints import heads
from relay_frontend.pytorch.sources.checkpoints.shards import read_all
from relay_frontend.pytorch.sources.checkpoints.unwrapping import State, state_in

_LONGEST_REASON = 400  # characters: PyTorch lists every key that does not fit
# Options of timm's training script that are None unless they replace the model's preprocessing.
_OF_PIXELS = ("mean", "std", "img_size", "input_size", "crop_pct")


class Checkpoint:
    """A file or a folder. In `FILE:KEY`, the key chooses among its sets of weights."""

    def __init__(self, named: Path) -> None:
        self.path, self._choice = _file_and_key(named)
        self._contents = read_all(self.path)

    def state_for(self, module: torch.nn.Module) -> State:
        """Under the names that `module` has for them. They may not fit it."""
        state = state_in(self._contents, module.state_dict(), self.path, self._choice)
        self._warn_of_other_pixels()
        return state

    def _warn_of_other_pixels(self) -> None:
        options = self._contents.get("args") if isinstance(self._contents, Mapping) else None
        given = vars(options) if isinstance(options, argparse.Namespace) else {}
        if used := [f"{name}={given[name]}" for name in _OF_PIXELS if given.get(name) is not None]:
            warnings.warn(
                f"{self.path} was trained with {', '.join(used)}; where the model's own "
                "preprocessing differs, give --preprocess and --input-shapes",
                stacklevel=1,
            )


def load_weights(module: Any, path: Path, *, any_classes: bool = False) -> int | None:
    """With `any_classes`, last layers take the file's sizes. If one does, this gives the number."""
    if not isinstance(module, torch.nn.Module):
        raise ValueError(
            f"--weights needs an nn.Module, but the model is a {type(module).__name__}"
        )
    checkpoint = Checkpoint(path)
    state = checkpoint.state_for(module)
    others = heads.other_heads(module, state) if any_classes else {}
    with fitting(checkpoint.path):
        module.load_state_dict(heads.with_own_heads(module, state, others))
        return heads.replace_heads(module, others, checkpoint.path)


@contextlib.contextmanager
def fitting(path: Path) -> Iterator[None]:
    """Names the file whose weights a model does not take."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        reason = textwrap.shorten(str(error), _LONGEST_REASON)
        raise ValueError(f"the weights in {path} do not fit the model: {reason}") from error


def _file_and_key(named: Path) -> tuple[Path, str | None]:
    """A file may have a colon in its name, and so may a key."""
    text = str(named)
    if not os.path.exists(text):
        for colon in reversed([place for place, letter in enumerate(text) if letter == ":"]):
            if os.path.exists(text[:colon]):
                return Path(text[:colon]), text[colon + 1 :]
    return named, None
