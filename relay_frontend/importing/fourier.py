"""Fourier transforms of an axis that is first cut or padded to their length, and of frames."""

from typing import Any

from relay_frontend.importing import slicing
from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.importing.complex_values import Complex, from_planes
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.op import movement, sampling
from topi_ext.language.sizes import Size
from topi_ext.tensor.movement import replaced


def transform(
    builder: Builder, x: Tensor | Complex, axis: int, length: Size, **options: Any
) -> Complex:
    """The options are those of `topi_ext.tensor.fourier.fourier`."""
    parts = _fitted(builder, x, axis, length)
    return from_planes(builder, builder.emit(sampling.fourier(*parts, axis=axis, **options)))


def to_real(builder: Builder, z: Complex, axis: int, length: Size, **options: Any) -> Tensor:
    """The options are those of `fourier_to_real`."""
    parts = _fitted(builder, z, axis, builder.simplify(length // 2 + 1))
    return builder.emit(sampling.fourier_to_real(*parts, axis=axis, length=length, **options))


def frames(builder: Builder, x: Tensor | Complex, length: Size, step: Size) -> Tensor | Complex:
    """(..., samples) as (..., frames, length)."""
    if not isinstance(step, int):
        raise Refused("with a dynamic step between frames")
    if min(step, length if isinstance(length, int) else 1) < 1:
        raise ValueError(f"frames must have a positive length and step, not {length} and {step}")
    if isinstance(x, Complex):
        return Complex(*(frames(builder, part, length, step) for part in (x.real, x.imaginary)))
    return builder.emit(movement.sliding(x, axis=rank_of(x) - 1, size=length, step=step))


def _fitted(builder: Builder, x: Tensor | Complex, axis: int, length: Size) -> list[Tensor]:
    if isinstance(length, int) and length < 1:
        raise ValueError(f"a transform takes at least 1 point, not {length}")

    def fitted(part: Tensor) -> Tensor:
        size = shape_of(part)[axis]
        if builder.same(builder.minimum(size, length), length):
            return slicing.narrow(builder, part, axis, 0, length)
        none = [0] * rank_of(part)
        after = replaced(none, axis, builder.simplify(length - size))
        padded = builder.emit(movement.pad(part, before=none, after=after))
        return builder.reshape(padded, replaced(shape_of(part), axis, length))

    parts = (x.real, x.imaginary) if isinstance(x, Complex) else (x,)
    return [fitted(builder.cast(part)) for part in parts]
