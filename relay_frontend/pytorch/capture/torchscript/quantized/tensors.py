"""What stands for a quantised tensor in a replay."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from relay_frontend.pytorch.internals import quantized_decomposed

INTEGERS = {torch.quint8: torch.uint8, torch.qint8: torch.int8}


@dataclass(eq=False)
class Quantized:
    """It stands for `(integers - zero_point) * scale`."""

    integers: torch.Tensor
    scale: float
    zero_point: int

    @classmethod
    def of(cls, x: torch.Tensor, scale: float, zero_point: int, dtype: torch.dtype) -> "Quantized":
        scale = float(np.float32(scale))  # as PyTorch's kernels hold it
        limits = torch.iinfo(dtype)
        quantize = quantized_decomposed().quantize_per_tensor
        return cls(quantize(x, scale, zero_point, limits.min, limits.max, dtype), scale, zero_point)

    @property
    def dtype(self) -> torch.dtype:
        return self.integers.dtype

    @property
    def limits(self) -> tuple[int, int]:
        return torch.iinfo(self.dtype).min, torch.iinfo(self.dtype).max

    def floats(self) -> torch.Tensor:
        dequantize = quantized_decomposed().dequantize_per_tensor
        return dequantize(self.integers, self.scale, self.zero_point, *self.limits, self.dtype)

    def holding(self, integers: torch.Tensor) -> "Quantized":
        return replace(self, integers=integers)

    def in_steps(self) -> "Quantized":
        """With a scale of 1, so that sums of its floats are exact."""
        return replace(self, scale=1.0)

    def rounded(self, x: torch.Tensor) -> "Quantized":
        """`x`, with this tensor's scale and zero point."""
        return Quantized.of(x, self.scale, self.zero_point, self.dtype)

    def integer_for(self, number: float) -> int:
        steps = np.rint(np.float32(number) * (np.float32(1) / np.float32(self.scale)))
        return int(np.clip(steps + self.zero_point, *self.limits))


def integer_type(dtype: torch.dtype) -> torch.dtype:
    if dtype not in INTEGERS:
        raise ValueError(f"cannot compile tensors of {dtype}: quantise to quint8 or qint8")
    return INTEGERS[dtype]
