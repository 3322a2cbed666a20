"""The drop-ins as operators of `torch.library`, with their result types and their gradients.

Their arguments are in the order of torchvision's own operators, whose converters they share.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from relay_frontend.pytorch.functional.kernels import Kernels
from relay_frontend.pytorch.internals import is_in_forward_mode

# Not `custom_op`, whose first call imports the whole of TorchDynamo.
_LIBRARY = torch.library.Library("topi_ext", "FRAGMENT")
_IMAGE, _ROWS = (0, 2, 3), (0,)  # the axes whose sizes one kernel leaves open
_BINS = "float spatial_scale, int pooled_height, int pooled_width"
_SAMPLING = "int sampling_ratio, bool aligned"
_MAP = "SymInt batch, SymInt channels, SymInt height, SymInt width"
_MAP_SIZES = dict(batch=(), height=(), width=())
_DEFORMED = dict(input=_IMAGE, offset=_IMAGE, mask=_IMAGE)


def _pairs(*names: str) -> str:
    return ", ".join(f"int {name}_{axis}" for name in names for axis in "hw")


_WINDOW = _pairs("kernel", "dilation", "padding", "stride")
_DEFORM = (
    "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
    f"{_pairs('stride', 'padding', 'dilation')}, bool use_mask"
)


def _operator(schema: str, **open_sizes: Sequence[int]) -> Callable[[Callable[..., Any]], Any]:
    """Define the operator whose result types the decorated function gives."""

    def define(fake: Callable[..., Any]) -> Any:
        name = fake.__name__
        _LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
        operator = getattr(torch.ops.topi_ext, name).default
        kernels = Kernels(operator, open_sizes)

        def run(*args: Any) -> Any:
            if is_in_forward_mode():  # PyTorch would drop the tangents in silence
                raise NotImplementedError(f"{name} has no forward-mode derivative")
            return kernels.run(args)

        for device in ("CPU", "CUDA"):
            _LIBRARY.impl(name, run, device)
        torch.library.register_fake(operator, fake, lib=_LIBRARY)
        return operator

    return define


@_operator(f"(Tensor input, Tensor rois, {_BINS}, {_SAMPLING}) -> Tensor", input=_IMAGE, rois=_ROWS)
def roi_align(input: Tensor, rois: Tensor, _scale: float, *rest: Any) -> Tensor:
    return input.new_empty(rois.shape[0], input.shape[1], *rest[:2])


@_operator(
    f"(Tensor grad, Tensor rois, {_BINS}, {_MAP}, {_SAMPLING}) -> Tensor",
    **dict(grad=_ROWS, rois=_ROWS, **_MAP_SIZES),
)
def roi_align_backward(grad: Tensor, _rois: Tensor, *rest: Any) -> Tensor:
    return grad.new_empty(rest[3:7])


@_operator(f"(Tensor input, Tensor rois, {_BINS}) -> (Tensor, Tensor)", input=_IMAGE, rois=_ROWS)
def roi_pool(input: Tensor, rois: Tensor, _scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    shape = rois.shape[0], input.shape[1], *bins
    return input.new_empty(shape), input.new_empty(shape, dtype=torch.int32)


@_operator(
    f"(Tensor grad, Tensor rois, Tensor argmax, {_BINS}, {_MAP}) -> Tensor",
    **dict(grad=_ROWS, rois=_ROWS, argmax=_ROWS, **_MAP_SIZES),
)
def roi_pool_backward(grad: Tensor, *rest: Any) -> Tensor:
    return grad.new_empty(rest[-4:])


@_operator(f"({_DEFORM}) -> Tensor", **_DEFORMED)
def deform_conv2d(input: Tensor, weight: Tensor, offset: Tensor, *_: Any) -> Tensor:
    return input.new_empty(input.shape[0], weight.shape[0], *offset.shape[2:])


@_operator(f"(Tensor grad, {_DEFORM}) -> ({', '.join(['Tensor'] * 5)})", grad=_IMAGE, **_DEFORMED)
def deform_conv2d_backward(_grad: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in rest[:5])


@_operator("(Tensor boxes, Tensor scores, float threshold) -> Tensor", boxes=_ROWS, scores=_ROWS)
def nms(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@_operator(f"(Tensor input, {_WINDOW}) -> Tensor", input=_IMAGE)
def unfold(input: Tensor, *window: int) -> Tensor:
    pairs = zip(window[::2], window[1::2])
    return input.new_empty(torch.nn.functional.unfold(input, *pairs).shape)


@_operator(
    f"(Tensor input, SymInt height, SymInt width, {_WINDOW}) -> Tensor",
    **dict(input=(0, 2), height=(), width=()),
)
def fold(input: Tensor, height: int, width: int, *window: int) -> Tensor:
    return input.new_empty(input.shape[0], input.shape[1] // (window[0] * window[1]), height, width)


def _gradient(operator: Any, saves: Callable[..., Sequence[Tensor]] = lambda *_: ()) -> Any:
    """The decorated function takes `grad`, the input's shape, the options and `saves`' tensors.

    It gives the gradients of the leading arguments.
    """

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.shape = inputs[0].shape
        ctx.count = len(inputs)
        ctx.options = [value for value in inputs if not isinstance(value, Tensor)]
        ctx.save_for_backward(*saves(inputs, output))

    def register(formula: Callable[..., Sequence[Tensor]]) -> None:
        def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
            results = formula(grad, ctx.shape, ctx.options, *ctx.saved_tensors)
            return (*results, *[None] * (ctx.count - len(results)))

        torch.library.register_autograd(operator, backward, setup_context=remember, lib=_LIBRARY)

    return register


@_gradient(roi_align, saves=lambda inputs, _: inputs[1:2])
def _(grad: Tensor, shape: Sequence[int], options: list[Any], rois: Tensor) -> list[Tensor]:
    return [roi_align_backward(grad, rois, *options[:3], *shape, *options[3:])]


@_gradient(roi_pool, saves=lambda inputs, outputs: (inputs[1], outputs[1]))
def _(grad: Tensor, shape: Sequence[int], options: list[Any], *saved: Tensor) -> list[Tensor]:
    return [roi_pool_backward(grad, *saved, *options, *shape)]


@_gradient(deform_conv2d, saves=lambda inputs, _: inputs[:5])
def _(grad: Tensor, _shape: Sequence[int], options: list[Any], *saved: Tensor) -> Sequence[Tensor]:
    return deform_conv2d_backward(grad, *saved, *options)


_gradient(unfold)(lambda grad, shape, window: [fold(grad, *shape[2:], *window)])
_gradient(fold)(lambda grad, _, options: [unfold(grad, *options[2:])])


def _refuse(name: str, *_: Any) -> Any:
    raise NotImplementedError(f"{name} has no second derivative")


for _name in ("roi_align", "roi_pool", "deform_conv2d"):
    _gradient(f"topi_ext::{_name}_backward")(partial(_refuse, _name))
for _name in ("roi_align", "roi_pool", "deform_conv2d", "nms", "unfold", "fold"):
    for _device in ("cpu", "cuda"):
        torch.library.register_autocast(f"topi_ext::{_name}", _device, torch.float32, lib=_LIBRARY)
