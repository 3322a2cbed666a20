"""The model that a command line names: a file, a library's model or the user's own function."""

import dataclasses
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch.export import ExportedProgram

from relay_frontend.pytorch.seeding import calibrate, fixed_seed
from relay_frontend.pytorch.sources.files import from_file
from relay_frontend.pytorch.sources.libraries import LIBRARIES, imported
from relay_frontend.pytorch.sources.source import Source
from relay_frontend.pytorch.sources.weights import load_weights
from relay_frontend.pytorch.sources.yolo import from_ultralytics

__all__ = ["Source", "load_source"]

_FORMS = (
    "an .onnx, .pt2 or TorchScript file, torchvision:NAME, timm:NAME, transformers:NAME, "
    "ultralytics:FILE or package.module:function"
)
# Those whose models take frames. Each is given the name, `pretrained`, `weights` and the order.
_FRAME_LIBRARIES: dict[str, Callable[[str, bool, Path | None, str], Source]] = {
    "ultralytics": from_ultralytics,
}


def load_source(
    spec: str,
    *,
    pretrained: bool = False,
    weights: Path | None = None,
    values_matter: bool = True,
    frames: str | None = None,
) -> Source:
    """The model that `spec` names, with its library's weights or those in the file `weights`.

    Unless `values_matter`, random weights are neither calibrated nor warned of. `frames` is the
    order of colours for a model that takes frames of itself; any other ignores it.
    """
    library, colon, name = spec.partition(":")
    if library in _FRAME_LIBRARIES and colon:
        with fixed_seed():
            source = _FRAME_LIBRARIES[library](name, pretrained, weights, frames or "rgb")
        if source.random_weights and values_matter:
            _warn_of_random_weights(spec, "name a checkpoint, or give --weights FILE")
        return source
    if library in LIBRARIES and colon:
        with fixed_seed():
            source = LIBRARIES[library](name, pretrained, weights)
        return source if pretrained or weights else _untrained(spec, source, values_matter)
    if pretrained:
        raise ValueError(f"--pretrained is for torchvision, timm and transformers, not for {spec}")
    if Path(spec).is_file():
        source = from_file(Path(spec))
    elif colon and library.endswith(".py"):
        module = Path(library).stem
        raise ValueError(f"name a module, not its file: {module}:{name}, from the file's folder")
    elif colon and all(part.isidentifier() for part in (*library.split("."), name)):
        source = _from_function(library, name)
    else:
        raise ValueError(f"no such file or model: {spec!r}; give {_FORMS}")
    if weights is not None:
        classes = load_weights(source.module, weights, any_classes=True)
        if classes and classes != len(source.labels or ()):
            source = dataclasses.replace(source, labels=None)
    return source


def _untrained(spec: str, source: Source, values_matter: bool) -> Source:
    if values_matter:
        examples = [*(source.example_args or ()), *(source.example_kwargs or {}).values()]
        calibrate(source.module, examples[0].shape if examples else None)
        _warn_of_random_weights(spec, "give --pretrained or --weights FILE")
    return dataclasses.replace(source, labels=None, random_weights=True)


def _warn_of_random_weights(spec: str, advice: str) -> None:
    warnings.warn(
        f"{spec} has seeded random weights, so its outputs mean nothing; {advice}", stacklevel=4
    )


def _from_function(module_name: str, name: str) -> Source:
    """`name` is a module, or a function that returns one or a `(module, example_args)` pair."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    found = getattr(imported(module_name), name, None)
    if not callable(found):
        raise ValueError(f"{module_name} has no function or model named {name!r}")
    with fixed_seed():
        made = found if isinstance(found, torch.nn.Module) else found()
    module, example_args = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if isinstance(module, ExportedProgram):
        return Source(module, *(module.example_inputs or ()))
    if not callable(module):
        raise ValueError(
            f"{module_name}:{name} must return a model or (model, example_args), "
            f"not a {type(made).__name__}"
        )
    if isinstance(example_args, torch.Tensor):
        example_args = (example_args,)
    if isinstance(module, torch.nn.Module):
        module.eval()
    names = getattr(module, "class_names", None)
    labels = tuple(map(str, names)) if isinstance(names, list | tuple) else None
    return Source(module, example_args, labels=labels)
