"""The image preprocessing and class names that a library publishes with its model."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from relay_frontend.vision.preprocessing import Preprocessing

_Published = tuple[Preprocessing | None, tuple[str, ...] | None]


def of_timm(model: Any) -> _Published:
    """From a timm model's `pretrained_cfg`."""
    from timm import data

    names = model.pretrained_cfg.get("label_names")
    descriptions = model.pretrained_cfg.get("label_descriptions") or {}
    if names or descriptions:
        described = {str(name): str(text) for name, text in descriptions.items()}
        labels = tuple(described.get(name, name) for name in _by_index(names, model.num_classes))
    elif model.num_classes and (subset := data.infer_imagenet_subset(model)):
        labels = tuple(data.ImageNetInfo(subset).label_descriptions())
    else:
        labels = ()
    return _timm_preprocessing(data.resolve_model_data_config(model)), labels or None


def _timm_preprocessing(config: dict[str, Any]) -> Preprocessing | None:
    _, height, width = config["input_size"]
    scaled = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    squash = config["crop_mode"] == "squash"
    if not squash and (config["crop_mode"] == "border" or height != width):
        return _not_reproducible(f"timm's {config['crop_mode']} crop to {height}x{width}")
    return Preprocessing(
        resize=scaled if squash else scaled[0],
        interpolation=config["interpolation"],
        crop=(height, width),
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )


def of_torchvision(weights: Any) -> _Published:
    """From a member of a torchvision weights enum, such as `ResNet18_Weights.DEFAULT`."""
    labels = tuple(weights.meta.get("categories", ())) or None
    preset = weights.transforms()
    kind = type(preset).__name__
    if kind == "ObjectDetection":  # a detector resizes and normalises inside the model
        return Preprocessing(), labels
    if kind not in ("ImageClassification", "SemanticSegmentation"):  # videos, or pairs of frames
        return None, labels
    preprocessing = Preprocessing(
        resize=preset.resize_size and preset.resize_size[0],
        interpolation=preset.interpolation.value,
        crop=tuple(preset.crop_size * 2) if kind == "ImageClassification" else None,
        mean=tuple(preset.mean),
        std=tuple(preset.std),
    )
    return preprocessing, labels


def of_transformers(name: str, config: Any) -> _Published:
    """From the image processor that is published as `name`, and the model's configuration."""
    from transformers import AutoImageProcessor

    labels = _by_index(config.id2label, len(config.id2label or ())) or None
    try:
        processor = AutoImageProcessor.from_pretrained(name, backend="pil", trust_remote_code=False)
    except (OSError, ValueError):  # the model takes no images, or came without a processor
        return None, labels
    # Any processor may override any step, so only a trial shows that its settings tell it all.
    try:
        preprocessing = _from_settings(processor)
        if _gives_same_pixels(preprocessing, processor):
            return preprocessing, labels
    except (AttributeError, TypeError, ValueError):
        pass
    return _not_reproducible(type(processor).__name__), labels


def _by_index(names: Any, count: int) -> tuple[str, ...]:
    """From a list, or a dict by index. A class that has no name goes by its number."""
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names or ())
    named = {str(index): str(name) for index, name in pairs}
    return tuple(named.get(str(index), str(index)) for index in range(count))


def _from_settings(processor: Any) -> Preprocessing:
    resize = crop = None
    if processor.do_resize:
        resize = processor.size.shortest_edge or (processor.size.height, processor.size.width)
    if processor.do_center_crop:
        crop = (processor.crop_size.height, processor.crop_size.width)
    if isinstance(resize, int) and (fraction := getattr(processor, "crop_pct", None)):
        # ConvNeXt's processor, which ResNet and RegNet share, squashes from 384 pixels up.
        crop = (resize, resize)
        resize = int(resize / fraction) if resize < 384 else crop
    return Preprocessing(
        resize=resize,
        interpolation=Image.Resampling(processor.resample).name.lower(),
        crop=crop,
        crop_rounding="floor",
        rescale=processor.rescale_factor if processor.do_rescale else 1.0,
        mean=tuple(processor.image_mean) if processor.do_normalize else (0.0, 0.0, 0.0),
        std=tuple(processor.image_std) if processor.do_normalize else (1.0, 1.0, 1.0),
    )


def _gives_same_pixels(preprocessing: Preprocessing, processor: Any) -> bool:
    # Three times as wide as high, which brings any limit on the longer side into play.
    noise = np.random.default_rng(0).integers(0, 256, (101, 307, 3), np.uint8)
    image = Image.fromarray(noise)
    ours, theirs = preprocessing.apply(image), np.asarray(processor(image).pixel_values[0])
    return ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5)


def _not_reproducible(what: str) -> Preprocessing | None:
    warnings.warn(
        f"cannot reproduce the pixels of {what}, so the model gets no image preprocessing; "
        "give it arrays, or settings of your own with --preprocess",
        stacklevel=3,
    )
    return None
