"""The model that a command line names: a file, a library's model or the user's own function."""

import contextlib
import difflib
import importlib
import inspect
import os
import re
import sys
import textwrap
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree

from ..extras import naming_extras
from ..runtime.preprocessing import Preprocessing
from ..runtime.signature import TensorInfo
from . import library_preprocessing
from .capture import positional_parameters
from .dtypes import torch_dtype
from .seeding import calibrate, fixed_seed, is_detector

_FORMS = (
    "a .pt2 or TorchScript file, torchvision:NAME, timm:NAME, transformers:NAME "
    "or package.module:function"
)
_TRANSFORMERS_CLASS = re.compile(rb'type\\": \\"(transformers(?:\.[A-Za-z]\w*)+)\\"')
_DYNAMIC_BATCH, _DYNAMIC_SIZE = 2, 64  # the example's size where the user and the model give none
_PHOTOGRAPH = (3, 480, 640)


@dataclass(frozen=True)
class Source:
    """A model in eval mode, with what its origin says of its inputs and classes."""

    module: Any
    example_args: tuple[Any, ...] | None = None
    example_kwargs: dict[str, Any] | None = None
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] | None = None

    def examples(
        self, inputs: list[TensorInfo] | None
    ) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        """`example_args`, `example_kwargs` and `dynamic_shapes` for `inputs`, or the model's."""
        own_args, own_kwargs = self.example_args or (), self.example_kwargs or {}
        if is_detector(self.module) and (inputs or not (own_args or own_kwargs)):
            return _detector_examples(inputs)
        if inputs is None:
            if not own_args and not own_kwargs:
                raise ValueError('the model needs --input-shapes, such as "x:[1,3,224,224]"')
            return own_args, own_kwargs, None

        parameters = positional_parameters(self.module)
        own = dict(zip(parameters, own_args)) | own_kwargs
        by_name = all(info.name in (*parameters, *own) for info in inputs)
        templates = [own.get(info.name) for info in inputs] if by_name else list(own.values())
        templates += [None] * len(inputs)
        tensors: dict[str, torch.Tensor] = {}
        sizes: dict[str, int] = {}
        dynamic_shapes = ShapesCollection()
        with fixed_seed():
            for info, template in zip(inputs, templates):
                tensor = tensors[info.name] = _example(info, template, sizes)
                if dims := _dims(info):
                    dynamic_shapes[tensor] = dims

        if by_name and (own_kwargs or set(tensors) != set(parameters[: len(tensors)])):
            return (), tensors, dynamic_shapes or None
        order = parameters[: len(tensors)] if by_name else tensors
        return tuple(tensors[name] for name in order), {}, dynamic_shapes or None


def load_source(
    spec: str, *, pretrained: bool = False, weights: Path | None = None, values_matter: bool = True
) -> Source:
    """The model that `spec` names, with its library's weights or those in the file `weights`.

    Unless `values_matter`, random weights are neither calibrated nor warned of.
    """
    library, colon, name = spec.partition(":")
    if library in _LIBRARIES and colon:
        with fixed_seed():
            source = _LIBRARIES[library](name, pretrained)
        if values_matter and not pretrained and weights is None:
            examples = [*(source.example_args or ()), *(source.example_kwargs or {}).values()]
            calibrate(source.module, examples[0].shape if examples else None)
            warnings.warn(
                f"{spec} has seeded random weights, so its outputs mean nothing; "
                "give --pretrained or --weights FILE",
                stacklevel=2,
            )
    elif pretrained:
        raise ValueError(f"--pretrained is for torchvision, timm and transformers, not for {spec}")
    elif Path(spec).is_file():
        source = _from_file(Path(spec))
    elif colon and all(part.isidentifier() for part in (*library.split("."), name)):
        source = _from_function(library, name)
    else:
        raise ValueError(f"no such file or model: {spec!r}; give {_FORMS}")
    if weights is not None:
        _load_weights(source.module, weights)
    return source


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
    timm = _import("timm")
    if ":" not in name:  # "hf-hub:owner/name" is not in timm's own list
        _check_name("timm", name.partition(".")[0], timm.list_models())
    try:
        module = timm.create_model(name, pretrained=pretrained).eval()
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot load timm:{name}: {error}") from error
    example = torch.randn(1, *module.pretrained_cfg["input_size"])
    return Source(module, (example,), None, *library_preprocessing.of_timm(module))


def _from_transformers(name: str, pretrained: bool) -> Source:
    transformers = _import("transformers")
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


_LIBRARIES: dict[str, Callable[[str, bool], Source]] = {
    "torchvision": _from_torchvision,
    "timm": _from_timm,
    "transformers": _from_transformers,
}


def _from_file(path: Path) -> Source:
    # Operators must be registered before a graph that names them is read.
    for library in ("torchvision", "relay_frontend.pytorch.functional"):
        importlib.import_module(library)
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {entry.rpartition("/")[2] for entry in archive.namelist()}
    except zipfile.BadZipFile:
        raise ValueError(f"{path} is damaged, or is not a .pt2 or TorchScript file") from None
    if "data.pkl" in entries and "constants.pkl" not in entries:
        raise ValueError(
            f"{path} was written by torch.save, and holds no graph; save the model with "
            "torch.export.save or torch.jit.save, or name the model and give this as --weights"
        )
    try:
        if "constants.pkl" in entries:
            return Source(torch.jit.load(path, map_location="cpu").eval())
        with _transformers_classes(path):
            program = torch.export.load(path)
    except Exception as error:  # a damaged archive fails in any of many readers
        raise ValueError(f"cannot read {path}: {error}") from error
    return Source(program, *(program.example_inputs or ()))


@contextlib.contextmanager
def _transformers_classes(path: Path) -> Iterator[None]:
    """Let a `.pt2` file's output classes be read: as themselves, or else as the dicts they are."""
    with zipfile.ZipFile(path) as archive:
        graphs = [archive.read(name) for name in archive.namelist() if name.endswith(".json")]
    # Only transformers is imported, since a file must not choose what runs.
    names = {name.decode() for graph in graphs for name in _TRANSFORMERS_CLASS.findall(graph)}
    known = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    for name in names - known.keys():
        with contextlib.suppress(ImportError):
            importlib.import_module(name.rpartition(".")[0])
    absent = names - known.keys()
    known.update(dict.fromkeys(absent, dict))
    try:
        yield
    finally:
        for name in absent:
            del known[name]


def _from_function(module_name: str, name: str) -> Source:
    """`name` is a module, or a function that returns one or a `(module, example_args)` pair."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    found = getattr(_import(module_name), name, None)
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


def _load_weights(module: Any, path: Path) -> None:
    if not isinstance(module, torch.nn.Module):
        raise ValueError(
            f"--weights needs an nn.Module, but the model is a {type(module).__name__}"
        )
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # a damaged file fails in any of many readers
        raise ValueError(f"{path} is damaged, or holds more than a state dict") from error
    try:
        module.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        reason = textwrap.shorten(str(error), 400)
        raise ValueError(f"the weights in {path} do not fit the model: {reason}") from error


def _import(name: str) -> Any:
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


def _detector_examples(
    inputs: list[TensorInfo] | None,
) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    """A torchvision detector takes a list of images, or one tensor that holds a batch of them."""
    inputs = inputs or [TensorInfo("images", (3, "height", "width"), "float32")]
    is_batch = len(inputs) == 1 and len(inputs[0].shape) == 4
    if not is_batch and any(len(info.shape) != 3 for info in inputs):
        raise ValueError(
            'a detector takes images, such as "images:[3,480,640]", or one batch, such as '
            f'"images:[2,3,480,640]", not {", ".join(map(str, inputs))}'
        )
    if is_batch and isinstance(inputs[0].shape[0], str):
        raise ValueError(
            "a detector returns a dict for each image, so their number must be fixed, "
            'as in "images:[1,3,?,?]"'
        )
    sizes: dict[str, int] = {}
    with fixed_seed():
        shape = (1,) * is_batch + _PHOTOGRAPH
        images = [_example(info, torch.rand(shape), sizes) for info in inputs]
    dims = [_dims(info) for info in inputs]
    if is_batch:
        return (images[0],), {}, (dims[0],) if any(dims) else None
    return (images,), {}, (dims,) if any(dims) else None


def _dims(info: TensorInfo) -> dict[int, Any]:
    return {axis: Dim(size) for axis, size in enumerate(info.shape) if isinstance(size, str)}


def _example(info: TensorInfo, template: Any, sizes: dict[str, int]) -> torch.Tensor:
    """A tensor that fits `info`. `template` is the model's own example, and suggests sizes."""
    suggested = getattr(template, "shape", ())
    if len(suggested) != len(info.shape):
        suggested = (_DYNAMIC_BATCH, *[_DYNAMIC_SIZE] * len(info.shape))
    shape = tuple(
        sizes.setdefault(size, max(default, 2)) if isinstance(size, str) else size
        for size, default in zip(info.shape, suggested)
    )
    dtype = torch_dtype(info.dtype, f"input {info.name!r}")
    if isinstance(template, torch.Tensor) and (template.shape, template.dtype) == (shape, dtype):
        return template.clone()
    # Numbers from 0 to 1 are also valid as indices, masks and boxes.
    return (
        torch.rand(shape).to(dtype)
        if dtype.is_floating_point
        else torch.randint(2, shape).to(dtype)
    )
