"""Pooling, in one to three dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_frontend.expr.operands import Call, Ints, spatial
from relay_frontend.importing import windows
from relay_frontend.importing.tensors import Operand, Tensor, shape_of
from relay_frontend.op import pooling as op
from topi_ext.language.sizes import Size


class _Window:
    def __init__(self, call: Call, x: Tensor, ceil_mode: bool, **options: Ints) -> None:
        self._call = call
        sizes = shape_of(x)[2:]
        self.before, self.after = call.padding(options.pop("padding"), len(sizes))
        self.kernel, self.strides, self.dilation = (
            call.ints(name, value, len(sizes)) for name, value in options.items()
        )
        if min(*self.kernel, *self.strides, *self.dilation) < 1:
            raise call.error(f"these must all be from 1 up: {options}")
        self.overhang: list[Size] = [0] * len(sizes)  # of the last window, beyond the padding
        # Unlike PyTorch, Relay keeps a window that starts beyond the image.
        self.is_pytorchs = self.before == self.after
        for axis, size in enumerate(sizes):
            span = self.dilation[axis] * (self.kernel[axis] - 1) + 1
            if ceil_mode:
                room = size + self.before[axis] + self.after[axis] - span
                self.overhang[axis] = call.simplify(-room % self.strides[axis])
            beyond = self.overhang[axis] + self.after[axis]
            self.is_pytorchs &= isinstance(beyond, int) and max(beyond, self.before[axis]) < span

    def padded(self, x: Tensor, inner: Operand, outer: Operand) -> Tensor:
        """With `inner` in the padding, and `outer` in the overhang."""
        none = [0] * len(self.before)
        if inner == outer:
            return self._pad(
                x, self.before, [a + b for a, b in zip(self.after, self.overhang)], inner
            )
        return self._pad(self._pad(x, self.before, self.after, inner), none, self.overhang, outer)

    def _pad(
        self, x: Tensor, before: Sequence[Size], after: Sequence[Size], value: Operand
    ) -> Tensor:
        return self._call.emit(
            windows.pad(self._call, x, (0, 0, *before), (0, 0, *after), value=value)
        )


def _max_pool(axes: int) -> Callable[..., Tensor]:
    plain = f"NC{spatial(axes)}"

    def pool(
        data: Tensor,
        pool_size: Ints = (1,) * axes,
        strides: Ints = (1,) * axes,
        dilation: Ints = (1,) * axes,
        padding: Ints = (0,) * axes,
        layout: str = plain,
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> Tensor:
        call = Call(f"nn.max_pool{axes}d", data)
        x = call.relaid(data, layout, plain)
        window = _Window(
            call,
            x,
            ceil_mode,
            pool_size=pool_size,
            strides=strides,
            dilation=dilation,
            padding=padding,
        )
        options: dict[str, Any] = dict(padding=window.before, ceil_mode=bool(ceil_mode))
        if not window.is_pytorchs:
            least = int(np.iinfo(call.dtype).min) if "int" in call.dtype else -math.inf
            x, options = window.padded(x, least, least), {}
        peaks, _ = call.emit_all(
            op.max_pool(x, window.kernel, window.strides, dilation=window.dilation, **options)
        )
        return call.relaid(peaks, plain, out_layout or layout)

    pool.__name__ = pool.__qualname__ = f"max_pool{axes}d"
    return pool


def _avg_pool(axes: int) -> Callable[..., Tensor]:
    plain = f"NC{spatial(axes)}"

    def pool(
        data: Tensor,
        pool_size: Ints = (1,) * axes,
        strides: Ints = (1,) * axes,
        dilation: Ints = (1,) * axes,
        padding: Ints = (0,) * axes,
        layout: str = plain,
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Tensor:
        call = Call(f"nn.avg_pool{axes}d", data)
        x = _summable(call, call.relaid(data, layout, plain))
        window = _Window(
            call,
            x,
            ceil_mode,
            pool_size=pool_size,
            strides=strides,
            dilation=dilation,
            padding=padding,
        )
        if max(window.dilation) > 1:
            raise call.refusal("dilation")
        slides = window.kernel, window.strides
        if window.is_pytorchs:
            means = call.emit(
                op.avg_pool(x, *slides, window.before, bool(ceil_mode), bool(count_include_pad))
            )
        else:
            wide = Call(call.name, x)
            counted = window.padded(
                wide.full((1, 1, *shape_of(x)[2:]), 1), int(count_include_pad), 0
            )
            sums, counts = (
                wide.emit(op.avg_pool(terms, *slides, divisor_override=1))
                for terms in (window.padded(x, 0, 0), counted)
            )
            means = wide.apply("div", sums, wide.apply("clamp_min", counts, 1))
        return call.relaid(call.cast(means), plain, out_layout or layout)

    pool.__name__ = pool.__qualname__ = f"avg_pool{axes}d"
    return pool


def _summable(call: Call, x: Tensor) -> Tensor:
    """Integers' means are exact in float64, and the cast back rounds them toward zero."""
    return call.cast(x, "float64") if "int" in call.dtype else call.widened(x)


def _adaptive(kind: str, axes: int) -> Callable[..., Tensor]:
    plain = f"NC{spatial(axes)}"

    def pool(
        data: Tensor, output_size: Ints | None = None, layout: str = plain, out_layout: str = ""
    ) -> Tensor:
        call = Call(f"nn.adaptive_{kind}_pool{axes}d", data)
        x = call.relaid(data, layout, plain)
        size = (
            shape_of(x)[2:]
            if output_size is None
            else call.counts("output_size", output_size, axes)
        )
        if kind == "max":
            pooled, _ = call.emit_all(op.adaptive_max_pool(x, size))
        else:
            pooled = call.cast(call.emit(op.adaptive_avg_pool(_summable(call, x), size)))
        return call.relaid(pooled, plain, out_layout or layout)

    pool.__name__ = pool.__qualname__ = f"adaptive_{kind}_pool{axes}d"
    return pool


def _global(kind: str, axes: int) -> Callable[..., Tensor]:
    def pool(data: Tensor, layout: str = f"NC{spatial(axes)}", out_layout: str = "") -> Tensor:
        return _adaptive(kind, axes)(data, 1, layout, out_layout)

    pool.__name__ = pool.__qualname__ = f"global_{kind}_pool{axes}d"
    return pool


adaptive_avg_pool1d = _adaptive("avg", 1)
adaptive_avg_pool2d = _adaptive("avg", 2)
adaptive_avg_pool3d = _adaptive("avg", 3)
adaptive_max_pool1d = _adaptive("max", 1)
adaptive_max_pool2d = _adaptive("max", 2)
adaptive_max_pool3d = _adaptive("max", 3)
avg_pool1d = _avg_pool(1)
avg_pool2d = _avg_pool(2)
avg_pool3d = _avg_pool(3)
global_avg_pool1d = _global("avg", 1)
global_avg_pool2d = _global("avg", 2)
global_avg_pool3d = _global("avg", 3)
global_max_pool1d = _global("max", 1)
global_max_pool2d = _global("max", 2)
global_max_pool3d = _global("max", 3)
max_pool1d = _max_pool(1)
max_pool2d = _max_pool(2)
max_pool3d = _max_pool(3)
