"""A model with what is known of its inputs, and the examples that it is captured with."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection

from relay_frontend.pytorch.capture.program import positional_parameters
from relay_frontend.pytorch.dtypes import dtype_name, torch_dtype
from relay_frontend.pytorch.seeding import fixed_seed, is_detector
from relay_frontend.pytorch.sources import input_names
from relay_frontend.runtime.signature import TensorInfo
from relay_frontend.vision.preprocessing import Preprocessing

# An example's sizes, where the user and the model give none. Export would fix a size of 1.
_DYNAMIC_BATCH = 2
_DYNAMIC_SIZE = 64
_PHOTOGRAPH = (3, 480, 640)


@dataclass(frozen=True)
class Source:
    """A model in eval mode, with what its origin says of its inputs and classes."""

    module: Any
    example_args: tuple[Any, ...] | None = None
    example_kwargs: dict[str, Any] | None = None
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] | None = None
    random_weights: bool = False
    frames: str | None = (
        None  # "rgb" or "bgr", if it already takes a uint8 (height, width, 3) frame
    )

    def examples(
        self, inputs: list[TensorInfo] | None
    ) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        """`example_args`, `example_kwargs` and `dynamic_shapes` for `inputs`, or the model's."""
        own_args, own_kwargs = self.example_args or (), self.example_kwargs or {}
        if self.frames and inputs is None:
            frame = own_args[0] if own_args else example_frame()
            return (frame,), {}, ({0: Dim("height", min=1), 1: Dim("width", min=1)},)
        if self.frames and inputs:
            inputs = [replace(info, dtype="uint8") for info in inputs]
        if is_detector(self.module) and (inputs or not (own_args or own_kwargs)):
            return _detector_examples(inputs)
        if inputs is None:
            if not own_args and not own_kwargs:
                raise ValueError('the model needs --input-shapes, such as "x:[1,3,224,224]"')
            return own_args, own_kwargs, None

        parameters = positional_parameters(self.module)
        own = dict(zip(parameters, own_args)) | own_kwargs
        keywords = [*own_kwargs, *_keyword_parameters(self.module)]
        by_name = input_names.are_the_models([info.name for info in inputs], parameters, keywords)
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

    def image_inputs(self) -> list[TensorInfo] | None:
        """One image, with every size open. None if the model's own examples must stand."""
        if is_detector(self.module) or isinstance(self.module, ExportedProgram):
            return None
        names = [*positional_parameters(self.module), "image"]
        own = dict(zip(names, self.example_args or ())) | (self.example_kwargs or {})
        (name, example), *others = own.items() or [(names[0], torch.empty(1, *_PHOTOGRAPH))]
        if others or not isinstance(example, torch.Tensor) or example.ndim not in (3, 4):
            return None
        shape = ("batch", "channels", "rows", "columns")[-example.ndim :]
        return [TensorInfo(name, shape, dtype_name(example.dtype, f"input {name!r}"))]


def example_frame() -> torch.Tensor:
    channels, height, width = _PHOTOGRAPH
    with fixed_seed():
        return torch.randint(256, (height, width, channels), dtype=torch.uint8)


def _keyword_parameters(module: Any) -> list[str]:
    """Those that cannot go by position. A saved graph or a built-in function shows none."""
    function = getattr(module, "forward", module)
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return []
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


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
