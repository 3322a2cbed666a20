"""The models of torchvision, timm and transformers, by name."""

import difflib
import importlib
import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch

from ...extras import naming_extras
from ...runtime.preprocessing import Preprocessing
from .. import library_preprocessing
from .source import Source


def _from_torchvision(name: str, pretrained: bool) -> Source:
    from torchvision import models

    _check_name("torchvision", name, models.list_models())
    weights = models.get_model_weights(name).DEFAULT
    options = {"weights": weights if pretrained else None}
    if "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters:
        options["weights_backbone"] = None  # which would be downloaded although not asked for
    try:
        module = models.get_model(name, **options).eval()
    except OSError as error:
        raise ValueError(f"cannot download the weights of torchvision:{name}: {error}") from error
    preprocessing, labels = library_preprocessing.of_torchvision(weights)
    example = _image(preprocessing)
    return Source(module, None if example is None else (example,), None, preprocessing, labels)


def _from_timm(name: str, pretrained: bool) -> Source:
    timm = imported("timm")
    if ":" not in name:  # "hf-hub:owner/name" is not in timm's own list
        _check_name("timm", name.partition(".")[0], timm.list_models())
    try:
        module = timm.create_model(name, pretrained=pretrained).eval()
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot load timm:{name}: {error}") from error
    example = torch.randn(1, *module.pretrained_cfg["input_size"])
    return Source(module, (example,), None, *library_preprocessing.of_timm(module))


def _from_transformers(name: str, pretrained: bool) -> Source:
    transformers = imported("transformers")
    try:
        config = transformers.AutoConfig.from_pretrained(name)
        architecture = (config.architectures or [""])[0]
        kind = getattr(transformers, architecture, None) or transformers.MODEL_MAPPING[type(config)]
        module = kind.from_pretrained(name, dtype=torch.float32) if pretrained else kind(config)
    except (OSError, KeyError) as error:
        raise ValueError(f"cannot load transformers:{name}: {error}") from error
    preprocessing, labels = library_preprocessing.of_transformers(name, config)
    example = _image(preprocessing)
    kwargs = None if example is None else {module.main_input_name: example}
    return Source(module.eval(), None, kwargs, preprocessing, labels)


LIBRARIES: dict[str, Callable[[str, bool], Source]] = {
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
