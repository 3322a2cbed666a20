"""Stand-ins for torchvision's transforms that branch on whether an image is wide, or large enough.

Export would keep only the example's branch. These give the same sizes by one formula.
"""

import contextlib
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, sym_max, sym_min
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import ToDtype, ToImage
from torchvision.transforms.v2 import functional as v2

from relay_frontend.pytorch.internals import detect_fake_mode

_OVERSHOOTING = ("bicubic", "lanczos")
_PICKING = ("nearest", "nearest-exact")
_PILLOWS_MODES = {number: mode for mode, number in v1.pil_modes_mapping.items()} | {
    0: InterpolationMode.NEAREST
}


@contextlib.contextmanager
def traceable_transforms() -> Iterator[None]:
    """Any call but one on an image of a dynamic size still runs torchvision's own code."""
    with contextlib.ExitStack() as stack:
        for function, stand_in in (
            (v1.resize, _resize_v1),
            (v2.resize_image, _resize_v2),
            (v1.center_crop, _center_crop),
            (v2.center_crop_image, _center_crop),
        ):
            stack.enter_context(_rerouted(function, stand_in))
        stack.enter_context(_plain_images())
        yield


@contextlib.contextmanager
def _plain_images() -> Iterator[None]:
    """A traced tensor cannot become an `Image`, but the transforms take a lone tensor for one."""
    to_image, to_dtype = ToImage.forward, ToDtype.forward
    is_plain = False

    def left_plain(self: ToImage, *inputs: Any) -> Any:
        nonlocal is_plain
        if len(inputs) != 1 or not isinstance(inputs[0], Tensor) or not detect_fake_mode(inputs):
            return to_image(self, *inputs)
        is_plain = True
        return inputs[0][None] if inputs[0].ndim == 2 else inputs[0]

    def with_one_dtype(self: ToDtype, *inputs: Any) -> Any:
        if is_plain and isinstance(self.dtype, dict) and detect_fake_mode(inputs):
            raise ValueError("after ToImage, give ToDtype one dtype, and not a dict by type")
        return to_dtype(self, *inputs)

    with mock.patch.object(ToImage, "forward", left_plain):
        with mock.patch.object(ToDtype, "forward", with_one_dtype):
            yield


@contextlib.contextmanager
def _rerouted(function: Any, stand_in: Callable[..., Tensor]) -> Iterator[None]:
    """Its code is swapped, and not its name, since torchvision's tables and users hold it too."""
    signature = inspect.signature(function)
    code, keywords = function.__code__, function.__kwdefaults__
    original = types.FunctionType(code, function.__globals__, argdefs=function.__defaults__)
    original.__kwdefaults__ = keywords

    def either(*args: Any, **kwargs: Any) -> Any:
        image = next(iter(args), None) if args else kwargs.get(next(iter(signature.parameters)))
        if not isinstance(image, Tensor) or all(isinstance(size, int) for size in image.shape):
            return original(*args, **kwargs)
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        return stand_in(*call.args)

    function.__kwdefaults__ = {**(keywords or {}), "_either": either}
    function.__code__ = _call_either.__code__
    try:
        yield
    finally:
        function.__code__ = code
        function.__kwdefaults__ = keywords


def _call_either(*args: Any, _either: Any, **kwargs: Any) -> Any:
    return _either(*args, **kwargs)


def _resize_v1(image: Tensor, size: Any, interpolation: Any, max_size: Any, antialias: Any) -> Any:
    sizes = _new_sizes(image, size, max_size)
    return _resized(image, sizes, _mode(interpolation), antialias, keeps_bytes=False)


def _resize_v2(image: Tensor, size: Any, interpolation: Any, max_size: Any, antialias: Any) -> Any:
    sizes = _new_sizes(image, size, max_size)
    return _resized(image, sizes, _mode(interpolation), antialias, keeps_bytes=True)


def _mode(interpolation: Any) -> str:
    return str(InterpolationMode(_PILLOWS_MODES.get(interpolation, interpolation)).value)


def _new_sizes(image: Tensor, size: Any, max_size: int | None) -> list[Any]:
    old = image.shape[-2:]
    wanted = [size] if isinstance(size, int) else size
    if wanted is None and max_size is not None:
        return [side * max_size // sym_max(*old) for side in old]
    if wanted is not None and len(wanted) == 2 and max_size is None:
        return list(wanted)
    if wanted is None or len(wanted) != 1 or (max_size is not None and max_size <= wanted[0]):
        raise ValueError(f"torchvision cannot resize to {size} with max_size={max_size}")
    new = [side * wanted[0] // sym_min(*old) for side in old]
    if max_size is None:
        return new
    return [side * max_size // sym_max(sym_max(*new), max_size) for side in new]


def _resized(
    image: Tensor, sizes: list[Any], mode: str, antialias: bool | None, keeps_bytes: bool
) -> Tensor:
    *outer, channels, height, width = image.shape
    kept = (torch.float32, torch.float64, *[torch.uint8] * keeps_bytes)
    batch = image.reshape(-1, channels, height, width) if len(outer) > 1 else image
    batch = batch if outer else batch[None]
    result = F.interpolate(
        batch if image.dtype in kept else batch.float(),
        sizes,
        mode=mode,
        antialias=bool(antialias) and mode not in _PICKING,
    )
    if result.dtype != image.dtype and not image.is_floating_point():
        is_clamped = image.dtype == torch.uint8 and mode in _OVERSHOOTING
        result = result.clamp(0, 255) if is_clamped else result
        result = result if image.dtype == torch.bool else result.round()
    result = result.to(image.dtype)
    return result.unflatten(0, outer) if len(outer) > 1 else result if outer else result[0]


def _center_crop(image: Tensor, size: Any) -> Tensor:
    """An image that is too small is padded with zeros."""
    sizes = [int(size)] if isinstance(size, int | float) else list(size)
    height, width = sizes * 2 if len(sizes) == 1 else sizes
    for axis, kept in ((-2, height), (-1, width)):
        old = image.shape[axis]
        spare, lacking = sym_max(old - kept, 0), sym_max(kept - old, 0)
        start = (spare + spare // 2 % 2) // 2 - lacking // 2  # halves go to even
        places = torch.arange(kept, device=image.device) + start
        is_outside = ((places < 0) | (places >= old)).reshape(kept, *[1] * (-1 - axis))
        image = image.index_select(axis, places.clamp(0, old - 1)).masked_fill(is_outside, 0)
    return image
