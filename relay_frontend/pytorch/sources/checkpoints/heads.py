"""A last layer that was trained for another number of classes than the model was built with."""

import copy
import logging
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch
from torch import nn

from relay_frontend.pytorch.sources.checkpoints.unwrapping import State, shape_of

# Where torchvision's and timm's modules keep the number; SSD calls it its columns.
_COUNTS = ("num_classes", "n_classes", "num_labels", "num_columns")
# In torchvision's detectors, the sizes of these count anchors.
_OF_ANCHORS = {"rpn", "regression_head"}
_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_TRANSPOSED = nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d


def other_heads(module: nn.Module, state: State) -> dict[str, torch.Tensor]:
    """The weights and biases in `state` of each layer that differs only in its outputs' number.

    If the rest fits, it is a last layer, since one that read it would differ in its inputs.
    """
    heads: dict[str, torch.Tensor] = {}
    for name, layer in module.named_modules():
        axis = _axis_of_outputs(layer)
        if axis is None or not _OF_ANCHORS.isdisjoint(name.split(".")):
            continue
        weight, bias = (f"{name}.{field}".lstrip(".") for field in ("weight", "bias"))
        ours, theirs = shape_of(layer.weight), shape_of(state.get(weight))
        if not ours or not theirs or ours == theirs or len(ours) != len(theirs):
            continue
        outputs = theirs[axis]
        has_bias = layer.bias is not None
        fits = theirs == (*ours[:axis], outputs, *ours[axis + 1 :]) and 0 not in (*ours, outputs)
        if fits and (not has_bias or shape_of(state.get(bias)) == (outputs,)):
            heads |= {key: state[key] for key in ([weight, bias] if has_bias else [weight])}
    return heads


def with_own_heads(module: nn.Module, state: State, heads: Mapping[str, torch.Tensor]) -> State:
    """`state` as it would fit `module`, which shows whether the rest does."""
    fitting: Any = copy.copy(state)  # which keeps its layers' versions
    fitting.update({key: module.get_parameter(key).detach().clone() for key in heads})
    return fitting


def replace_heads(module: nn.Module, heads: Mapping[str, torch.Tensor], path: Path) -> int | None:
    """Gives the number of classes, or None if no layer changed."""
    layers = dict(module.named_modules())
    resized: dict[str, tuple[int, int]] = {}
    for key, tensor in heads.items():
        name, _, field = key.rpartition(".")
        if (layer := layers.get(name)) is None:  # an auxiliary head, which its builder dropped
            continue
        old = getattr(layer, field)
        setattr(layer, field, nn.Parameter(tensor.detach().to(old, copy=True), old.requires_grad))
        if field == "weight":
            axis = _axis_of_outputs(layer)
            resized[name] = old.shape[axis], tensor.shape[axis]
            size = "out_features" if isinstance(layer, nn.Linear) else "out_channels"
            setattr(layer, size, tensor.shape[axis])
    if not resized:
        return None
    counts = _recount(layers, resized)
    classes = min(counts or [new for _, new in resized.values()])
    name, (old, new) = next(iter(resized.items()))
    others = f", and {len(resized)} layers differ in all" if len(resized) > 1 else ""
    report_classes(path, f"{name or 'the model'} has {new} outputs, not {old}{others}")
    return classes


def report_classes(path: Path, evidence: str) -> None:
    logging.getLogger("topi_ext").info(
        "%s is for another number of classes: %s; --labels FILE gives their names", path, evidence
    )


def _axis_of_outputs(layer: nn.Module) -> int | None:
    is_dense = isinstance(layer, (*_CONVOLUTIONS, *_TRANSPOSED)) and layer.groups == 1
    if not (is_dense or isinstance(layer, nn.Linear)) or not isinstance(layer.weight, nn.Parameter):
        return None
    return int(isinstance(layer, _TRANSPOSED))


def _recount(layers: Mapping[str, nn.Module], resized: Mapping[str, tuple[int, int]]) -> list[int]:
    """Sets the number in each module that has one. A layer has as many outputs for each class,
    or one more than that, for the background.
    """
    counts = []
    for owner, layer in layers.items():
        within = [n for name, n in resized.items() if not owner or name.startswith(f"{owner}.")]
        for attribute in _COUNTS if within else ():
            if type(count := vars(layer).get(attribute)) is not int or count < 1:
                continue
            found = {
                new - 1 if old == count + 1 and count > 1 else Fraction(new * count, old)
                for old, new in within
                if old % count == 0 or old == count + 1
            }
            if len(found) > 1 or any(number.denominator != 1 for number in found):
                raise ValueError(f"its last layers agree on no {attribute} for {owner or 'it'}")
            for number in found:
                setattr(layer, attribute, int(number))
                counts.append(int(number))
    return counts
