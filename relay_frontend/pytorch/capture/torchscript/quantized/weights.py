"""A quantised layer's packed weights, as plain tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from relay_frontend.pytorch.capture.torchscript.quantized.tensors import integer_type
from relay_frontend.pytorch.internals import quantized_decomposed, script_class_name

_CONVOLUTIONS = ("Conv2dPackedParamsBase", "Conv3dPackedParamsBase")
_WINDOW = ("stride", "padding", "dilation", "output_padding", "groups")


def is_packed(value: Any) -> bool:
    is_object = isinstance(value, torch.ScriptObject)
    return is_object and script_class_name(value) in (*_CONVOLUTIONS, "LinearPackedParamsBase")


@dataclass(frozen=True, eq=False)
class Packed:
    """`tensors` has the "weight", and may have a "bias", a "weight_scale" and its zero point."""

    tensors: Mapping[str, torch.Tensor]
    window: Mapping[str, Any]
    dtype: torch.dtype = torch.float32
    axis: int | None = None  # of the weight, along which its scales differ

    @classmethod
    def of(cls, packed: Any, as_floats: bool = False) -> "Packed":
        """With `as_floats`, the weight is the floats that its integers stand for."""
        is_convolution = script_class_name(packed) in _CONVOLUTIONS
        weight, bias = (
            packed.unpack() if is_convolution else torch.ops.quantized.linear_unpack(packed)
        )
        window = {name: getattr(packed, name)() for name in _WINDOW if is_convolution}
        tensors = {} if bias is None else {"bias": bias.detach()}
        if not weight.is_quantized:  # dynamic quantisation to float16
            return cls(tensors | {"weight": weight}, window)
        if weight.qscheme() == torch.per_tensor_affine:
            axis = None
            scales = torch.tensor([weight.q_scale()])
            zero_points = torch.tensor([weight.q_zero_point()])
        else:
            axis = weight.q_per_channel_axis()
            scales = weight.q_per_channel_scales().float()
            zero_points = weight.q_per_channel_zero_points()
        stored = weight.dequantize() if as_floats else weight.int_repr()
        tensors |= dict(
            weight=stored.contiguous(), weight_scale=scales, weight_zero_point=zero_points
        )
        return cls(tensors, window, integer_type(weight.dtype), axis)

    def holding(self, tensors: Mapping[str, torch.Tensor]) -> "Packed":
        return replace(self, tensors=tensors)

    @property
    def bias(self) -> torch.Tensor | None:
        return self.tensors.get("bias")

    def floats(self) -> torch.Tensor:
        weight = self.tensors["weight"]
        if "weight_scale" not in self.tensors:
            return weight
        axis = self.axis or 0
        steps = (
            self.tensors[f"weight_{name}"].expand(weight.shape[axis])
            for name in ("scale", "zero_point")
        )
        limits = torch.iinfo(self.dtype)
        options = *steps, axis, limits.min, limits.max, self.dtype
        if weight.is_floating_point():
            weight = quantized_decomposed().quantize_per_channel(weight, *options)
        return quantized_decomposed().dequantize_per_channel(weight, *options)
