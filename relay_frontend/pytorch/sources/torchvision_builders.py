"""torchvision's networks, each with the member of its weights enum that describes it.

A builder makes another network when it is given weights: it may add a transform of the input or
auxiliary heads, freeze batch norms and change their epsilon, or take another size of image.
"""

import contextlib
import copy
import hashlib
import inspect
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

from torch import nn
from torchvision import models

from relay_frontend.pytorch.sources.checkpoints import heads
from relay_frontend.pytorch.sources.checkpoints.unwrapping import State
from relay_frontend.pytorch.sources.weights import Checkpoint, fitting


def untrained(name: str) -> tuple[nn.Module, Any]:
    module = _built(name, None)
    return module, _describing(module, _published(name))


def pretrained(name: str) -> tuple[nn.Module, Any]:
    weights = _published(name)[0]
    try:
        return _built(name, weights), weights
    except OSError as error:
        raise ValueError(f"cannot download the weights of torchvision:{name}: {error}") from error


def with_file(name: str, named: Path) -> tuple[nn.Module, Any, int | None]:
    """The network that is built for published weights, unless the file shows it is for another.

    The last result is its number of classes, if that is not the published one.
    """
    checkpoint = Checkpoint(named)
    path = checkpoint.path
    state, other_heads = _as_published(name, checkpoint)
    choices = _published(name)
    copied = _copied(choices, path) if path.is_file() else []
    module, weights = _fitted(name, list(dict.fromkeys([*copied, *choices])), state, path)
    with fitting(path):
        classes = heads.replace_heads(module, other_heads, path)
    if getattr(module, "transform_input", False) and not copied:
        warnings.warn(
            f"{name} is built with transform_input=True, as for torchvision's weights and those "
            f"tuned from them; if {path} was trained without it, build the model in a function of "
            "your own and name that as package.module:function",
            stacklevel=1,
        )
    return module, weights, classes


def _as_published(name: str, checkpoint: Checkpoint) -> tuple[State, State]:
    """Its weights, but with last layers of the sizes that a builder insists on; and its own."""
    has_option = "aux_loss" in inspect.signature(models.get_model_builder(name)).parameters
    with_all_heads = _built(name, None, **{"aux_loss": True} if has_option else {})
    state = checkpoint.state_for(with_all_heads)
    others = heads.other_heads(with_all_heads, state)
    return heads.with_own_heads(with_all_heads, state, others), others


def _fitted(name: str, choices: list[Any], state: State, path: Path) -> tuple[nn.Module, Any]:
    for weights in choices:
        with contextlib.suppress(RuntimeError, ValueError):  # it does not fit
            module = _built_with(name, weights, state)
            if not _freezes_trained_norms(module, state):
                return module, weights
    module = _built(name, None)
    whole = module.state_dict()
    if whole.keys() - state.keys():
        # Saved from a network whose builder had dropped its auxiliary heads after loading them.
        with contextlib.suppress(RuntimeError, ValueError):
            trimmed = _built_with(name, choices[0], whole)
            if trimmed.state_dict().keys() == state.keys():
                module = trimmed
    with fitting(path):
        module.load_state_dict(state)
    return module, _describing(module, choices)


def _published(name: str) -> list[Any]:
    """The model's weights, with the default first. A quantizable model is built in floats."""
    enum = models.get_model_weights(name)
    return list(dict.fromkeys(one.meta.get("unquantized", one) for one in (enum.DEFAULT, *enum)))


def _copied(choices: list[Any], path: Path) -> list[Any]:
    """Those that `path` is a copy of. The end of a name, as in resnet50-0676ba61, is its hash."""
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    stems = {weights: Path(weights.url).stem for weights in choices}
    return [
        weights
        for weights, stem in stems.items()
        if stem == path.stem or digest.startswith(stem.rpartition("-")[2])
    ]


def _describing(module: nn.Module, choices: list[Any]) -> Any:
    """The first whose images the module takes. A vision transformer takes only one size."""
    size = getattr(module, "image_size", None)
    return next((one for one in choices if one.meta.get("min_size") == (size, size)), choices[0])


def _built(name: str, weights: Any, **options: Any) -> nn.Module:
    options["weights"] = weights
    if "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters:
        options["weights_backbone"] = None  # which would be downloaded although not asked for
    with warnings.catch_warnings():  # about options of a builder that a command line cannot give
        warnings.filterwarnings("ignore", "The default weight initialization|auxiliary heads")
        return models.get_model(name, **options).eval()


def _built_with(name: str, weights: Any, state: State) -> nn.Module:
    """As for `weights`, with `state` in place of their download. DenseNet's builder edits it."""
    with mock.patch.object(weights, "get_state_dict", return_value=copy.copy(state)):
        return _built(name, weights)


def _freezes_trained_norms(module: nn.Module, state: State) -> bool:
    """Whether `state` has counted batches in norms that `module` freezes, and so is another's."""
    lost = state.keys() - module.state_dict().keys()
    layers = dict(module.named_modules())
    return any(
        field == "num_batches_tracked" and layer in layers and state[f"{layer}.{field}"] > 0
        for layer, _, field in (key.rpartition(".") for key in lost)
    )
