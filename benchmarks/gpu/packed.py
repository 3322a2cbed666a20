"""The cases as they lie in an unpacked kit."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from relay_frontend.runtime import model_file
from relay_frontend.runtime.artifact import Preparation
from relay_frontend.runtime.execution.native import prepared_weights
from relay_frontend.runtime.model import Model

from .cases import CASES

FOLDER = Path(__file__).parents[2] / "cases"


def names() -> list[str]:
    return [name for name in CASES if (FOLDER / name).is_dir()]


def variants_of(name: str) -> Sequence[Path]:
    return sorted((FOLDER / name).glob("variant*"))


def notes_in(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "notes.json").read_text())


def model_in(folder: Path, module: torch.nn.Module) -> Model:
    """With the weights of `module`."""
    state = module.state_dict()
    constants = iter(np.load(folder / "constants.npz").values())
    notes = notes_in(folder)
    weights = tuple(notes["weights"])
    given = tuple(state[name].numpy() if name in state else next(constants) for name in weights)
    library = (folder / "prepare.so").read_bytes()
    prepared = prepared_weights(Preparation(library, given, weights))
    return Model(dataclasses.replace(model_file.read(folder / "unprepared.tvm"), weights=prepared))
