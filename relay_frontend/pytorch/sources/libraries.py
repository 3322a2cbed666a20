"""The models of torchvision, timm and transformers, by name."""

import difflib
import importlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch

from relay_frontend.extras import naming_extras
from relay_frontend.pytorch.sources import library_preprocessing, transformers_weights
from relay_frontend.pytorch.sources.source import Source
from relay_frontend.pytorch.sources.weights import load_weights
from relay_frontend.vision.preprocessing import Preprocessing


def _from_torchvision(name: str, pretrained: bool, file: Path | None) -> Source:
    from torchvision import models

    from relay_frontend.pytorch.sources import torchvision_builders as builders

    _check_name("torchvision", name, models.list_models())
    other_classes = None
    if file:
        module, weights, other_classes = builders.with_file(name, file)
    else:
        module, weights = builders.pretrained(name) if pretrained else builders.untrained(name)
    preprocessing, labels = library_preprocessing.of_torchvision(weights)
    labels = None if other_classes else labels
    example = _image(preprocessing)
    return Source(module, None if example is None else (example,), None, preprocessing, labels)


def _from_timm(name: str, pretrained: bool, file: Path | None) -> Source:
    timm = imported("timm")
    if ":" not in name:  # "hf-hub:owner/name" is not in timm's own list
        _check_name("timm", name.partition(".")[0], timm.list_models())
    try:
        module = timm.create_model(name, pretrained=pretrained).eval()
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot load timm:{name}: {error}") from error
    preprocessing, labels = library_preprocessing.of_timm(module)
    if file and load_weights(module, file, any_classes=True):
        labels = None
    example = torch.randn(1, *module.pretrained_cfg["input_size"])
    return Source(module, (example,), None, preprocessing, labels)


def _from_transformers(name: str, pretrained: bool, file: Path | None) -> Source:
    transformers = imported("transformers")
    own_labels = None
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        architecture = (config.architectures or [""])[0]
        kind = getattr(transformers, architecture, None) or transformers.MODEL_MAPPING[type(config)]
        if pretrained:
            module = kind.from_pretrained(name, dtype=torch.float32)
        elif file:
            module, own_labels = transformers_weights.with_checkpoint(kind, config, file)
        else:
            module = kind(config)
    except (OSError, KeyError) as error:
        raise ValueError(f"cannot load transformers:{name}: {error}") from error
    preprocessing, labels = library_preprocessing.of_transformers(name, config)
    labels = labels if own_labels is None else own_labels or None
    example = _image(preprocessing)
    kwargs = None if example is None else {module.main_input_name: example}
    return Source(module.eval(), None, kwargs, preprocessing, labels)


LIBRARIES: dict[str, Callable[[str, bool, Path | None], Source]] = {
    "torchvision": _from_torchvision,
    "timm": _from_timm,
    "transformers": _from_transformers,
}


def imported(name: str) -> Any:
    try:
        with naming_extras():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ValueError(f"cannot import {name}: {error}") from error


def _check_name(library: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        close = difflib.get_close_matches(name, names)
        advice = f"; did you mean {', '.join(close)}?" if close else ""
        raise ValueError(f"{library} has no model named {name!r}{advice}")


def _image(preprocessing: Preprocessing | None) -> torch.Tensor | None:
    """A batch of one image of the size that `preprocessing` makes, if that is always the same."""
    size = preprocessing and (preprocessing.crop or preprocessing.resize)
    return torch.randn(1, 3, *size) if isinstance(size, tuple) else None
